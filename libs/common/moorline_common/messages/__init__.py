"""Every message on the bus. `moorline_common.subjects` says where each one goes.

Users' programs import these types from here, so their names and fields are as stable as the subjects and JSON keys that
they mirror.
"""

from moorline_common.messages.applications import *
from moorline_common.messages.arbitration import *
from moorline_common.messages.commits import *
from moorline_common.messages.diagnostics import *
from moorline_common.messages.explain import *
from moorline_common.messages.history import *
from moorline_common.messages.holders import *
from moorline_common.messages.hub import *
from moorline_common.messages.inventory import *
from moorline_common.messages.ipam import *
from moorline_common.messages.nodes import *
from moorline_common.messages.scale_up import *
from moorline_common.messages.simulator import *
from moorline_common.messages.sites import *
from moorline_common.messages.transport import *
from moorline_model.api.reports import ClusterReport as ClusterReport
from moorline_model.api.reports import HolderReport as HolderReport
from moorline_model.api.reports import Share as Share
from moorline_model.api.reports import SubnetReport as SubnetReport
from moorline_model.applications.objects import Reference as Reference
from moorline_model.explain.findings import ClusterVerdict as ClusterVerdict
from moorline_model.explain.findings import Explanation as Explanation

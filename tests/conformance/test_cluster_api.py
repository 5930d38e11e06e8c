"""The scaling scenarios, on Cluster API's own CRDs."""

import pytest

from tests.services import test_scaling
from tests.support.cluster_api import ClusterApi
from tests.support.programs import ROOT

CRDS = ROOT.parent / "shared/public/cluster-api-crds"
if not CRDS.is_dir():
    pytest.skip("the folder ../shared, with Cluster API's CRDs, is absent", allow_module_level=True)
globals().update({name: test for name, test in vars(test_scaling).items() if name.startswith("test_")})


@pytest.fixture
def api():
    return ClusterApi(CRDS)

"""The scenarios that read and write groups and Machines, on Cluster API's own CRDs."""

import pytest

from tests.services import test_scaling
from tests.support.cluster_api import ClusterApi
from tests.support.programs import ROOT

CRDS = ROOT.parent / "shared/public/cluster-api-crds"
if not CRDS.is_dir():
    pytest.skip("the folder ../shared, with Cluster API's CRDs, is absent", allow_module_level=True)
test_from_zero = test_scaling.test_groups_wake_from_zero_for_gpus_and_for_vlans_as_far_as_addresses_go
test_late_slices = test_scaling.test_late_slices_cause_no_second_scale_up_and_absent_ones_a_timeout
test_a_fleet_pod = test_scaling.test_one_cluster_grows_for_a_fleet_pod_and_shrinks_to_zero
test_a_paused_cluster = test_scaling.test_a_group_grows_for_kube_schedulers_pod_unless_its_cluster_is_paused


@pytest.fixture
def api():
    return ClusterApi(CRDS)

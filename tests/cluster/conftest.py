import pytest

from tests.support.control_plane import ControlPlane


@pytest.fixture(scope="module")
def shared_plane(tmp_path_factory):
    with ControlPlane.running(tmp_path_factory.mktemp("plane")) as plane:
        yield plane

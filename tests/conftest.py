import asyncio
import contextlib

import pytest
from hypothesis import HealthCheck, settings

from moorline_cli.local.stack import Stack
from moorline_common.bus.client import Bus
from tests.support.control_plane import ControlPlane
from tests.support.fleet import Fleet
from tests.support.programs import require
from tests.support.shared_planes import SharedPlanes

settings.register_profile("steady", deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
settings.load_profile("steady")


@pytest.fixture
async def nats(tmp_path):
    """A NATS server with nothing connected."""
    require("nats-server", install="make nats")
    with Stack.inside(tmp_path / "stack") as stack:
        await stack.start_nats(0)
        yield stack


@pytest.fixture
async def bus(nats):
    async with Bus.connected(nats.url) as connected:
        yield connected


@pytest.fixture
def fleet_of(tmp_path):
    """`async with fleet_of(objects...) as fleet`. A second use in a test comes up on the first one's state."""
    return lambda *objects, **settings: Fleet.running(tmp_path / "fleet", *objects, **settings)


@pytest.fixture(scope="session")
def shared_planes(tmp_path_factory):
    with contextlib.closing(SharedPlanes(lambda: tmp_path_factory.mktemp("plane"))) as planes:
        yield planes


@pytest.fixture
def plane(shared_planes):
    """A real control plane with no nodes or workloads."""
    with shared_planes.lend() as lent:
        yield lent


@pytest.fixture
def own_plane(tmp_path):
    """A real control plane that no other test gets, so that this one may change how it behaves."""
    with ControlPlane.running(tmp_path / "plane") as running:
        yield running


@pytest.fixture
async def background():
    """Starts coroutines that are cancelled when the test ends. One that failed fails the test."""
    tasks = []
    yield lambda work: tasks.append(asyncio.create_task(work)) or tasks[-1]
    for task in reversed(tasks):
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task

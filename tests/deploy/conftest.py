import os
import shutil
from pathlib import Path

import pytest

from tests.deploy.engine import IMAGE, Engine


@pytest.fixture(scope="session")
def _engine(tmp_path_factory):
    """With DOCKER_LAYERS, a folder, images are kept from one run to the next."""
    kept = os.environ.get("DOCKER_LAYERS")
    folder = Path(kept).absolute() if kept else tmp_path_factory.mktemp("docker")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with Engine.running(folder) as engine:
            yield engine
    finally:
        if not kept:
            shutil.rmtree(folder / "root", ignore_errors=True)


@pytest.fixture(scope="module")
def engine(_engine):
    """A module's tests run inside the engine's network, and leave it empty."""
    with _engine.inside():
        try:
            yield _engine
        finally:
            _engine.remove_containers()
            _engine.client.networks.prune()
            _engine.client.volumes.prune()


@pytest.fixture(scope="session")
def image(_engine):
    _engine.shell("docker compose build")
    return IMAGE

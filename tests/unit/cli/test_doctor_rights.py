"""The doctor asks about the rights to scale node groups only if the deployed agent scales them."""

from types import SimpleNamespace

import pytest

from moorline_cli.commands.doctor import gather_cluster, shipped
from moorline_model import names

ON = {"name": "MOORLINE_SCALING", "value": "true"}
OFF = {"name": "MOORLINE_SCALING", "value": "false"}
FROM_KEY = {"name": "MOORLINE_SCALING", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "scale"}}}


class FakeApi:
    def __init__(self, container):
        self._objects = {
            names.AGENT: SimpleNamespace(spec={"template": {"spec": {"containers": [container]}}}),
            "settings": SimpleNamespace(data={"MOORLINE_SCALING": "1", "scale": "yes"}),
        }

    async def get(self, kind, key):
        return self._objects.get(key[1])

    async def create(self, kind, body):
        return SimpleNamespace(status={"allowed": True})


@pytest.mark.parametrize(
    ("container", "scales"),
    [
        ({"args": ["agent"]}, False),
        ({"args": ["agent", "--label", "note=--scaling"], "env": [OFF]}, False),
        ({"args": ["agent", "--scaling"]}, True),
        ({"args": ["agent", "--scaling"], "env": [OFF]}, True),
        ({"command": ["moorline", "agent", "--scaling"]}, True),
        ({"command": ["sh", "-c"], "args": ["exec moorline agent --scaling"]}, True),
        ({"env": [ON]}, True),
        ({"env": [FROM_KEY]}, True),
        ({"envFrom": [{"configMapRef": {"name": "settings"}}]}, True),
        ({"envFrom": [{"configMapRef": {"name": "settings"}}], "env": [OFF]}, False),
        ({"envFrom": [{"configMapRef": {"name": "absent"}}]}, False),
    ],
)
async def test_each_way_to_turn_scaling_on(container, scales):
    rights = await gather_cluster._rights(FakeApi(container), (1, 34))
    assert (set(shipped.SCALING_RIGHTS) <= rights.keys()) == scales

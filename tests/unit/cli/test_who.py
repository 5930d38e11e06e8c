"""`moorline who` refuses a wrong question before it connects."""

import pytest

from moorline_cli.client import HubClient
from tests.support.commands import run


@pytest.mark.parametrize("arguments", [[""], [" "], ["", "--vlan", "7"], ["", "--network", "storage"]])
def test_an_empty_address_is_a_usage_error(arguments, monkeypatch):
    monkeypatch.setattr(HubClient, "at", lambda _: pytest.fail("it connected"))
    result = run("who", *arguments)
    assert (result.status, result.out) == (2, "")
    assert "the address is empty" in result.err

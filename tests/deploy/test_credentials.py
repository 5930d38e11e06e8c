"""`moorline credentials`, and what a command says of credentials that it cannot use."""

import datetime
import shutil
import stat

import pytest

from moorline_cli.commands.credentials.issuer import issue
from moorline_cli.commands.credentials.roster import Roster
from moorline_common.bus.credentials import Credentials
from tests.support.fleet import moorline

DAY = datetime.timedelta(days=1)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def differing(before, after):
    return {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}


@pytest.fixture
def fleet(tmp_path):
    folder = tmp_path / "fleet"
    made = moorline("credentials", "--folder", folder, "--hub", "fd00::1", "--cluster", "a", "--submitter", "ci")
    assert made.returncode == 0 and "KEY" not in made.stdout + made.stderr, made
    return folder


def test_the_files_are_private_and_no_key_is_shared(fleet):
    files = contents(fleet)
    assert stat.S_IMODE(fleet.stat().st_mode) == 0o700 and files[".gitignore"] == "*\n"
    assert {stat.S_IMODE((fleet / path).stat().st_mode) for path in files if path != ".gitignore"} == {0o600}
    keys = [text for path, text in files.items() if path.endswith(".key")]
    assert len(set(keys)) == len(keys) == 3 + 5 + 4 + 1
    assert '"tls://[fd00::1]:7422"' in files["clusters/a/uplink/hub.conf"]


def test_running_it_again_changes_only_what_was_asked_for(fleet):
    before, loaded = contents(fleet), Credentials.load(fleet / "hub/scheduler")
    assert moorline("credentials", "--folder", fleet, "--cluster", "a").stdout == "Nothing changed.\n"
    assert moorline("credentials", "--folder", fleet, "--cluster", "b").returncode == 0
    shared = {path for path in differing(before, contents(fleet)) if "clusters/b/" not in path}
    sites = {"hub/scheduler/sites", "hub/ipam/sites"}
    assert shared == {"roster.json", "hub/nats/accounts.conf", "hub/secrets.yaml", *sites}
    assert loaded.sites() == ("a", "b")
    assert moorline("credentials", "--folder", fleet, "--revoke", "cluster/b").returncode == 0
    assert contents(fleet) == before and not (fleet / "clusters/b").exists()


def test_a_certificate_is_renewed_in_the_last_third_of_its_life_under_the_same_name():
    roster, start = Roster(members={"cluster/a": "1", "viewer/v": "2"}), datetime.datetime.now(datetime.UTC)
    first = issue({}, roster, start, 90 * DAY)
    assert issue(first, roster, start + 59 * DAY, 90 * DAY) == first
    renewed = differing(first, issue(first, roster, start + 61 * DAY, 90 * DAY))
    assert renewed == {path for path in first if "/tls." in path and not path.startswith("authorities/")}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--cluster", "a.>"], "--cluster 'a.>' is not a valid name"),
        (["--submitter", "../x"], "--submitter '../x' is not a valid name"),
        (["--hub", 'x"\ninclude "/etc/passwd'], "expected a DNS name or an IP address"),
        (["--hub", "hub.example.com:7422"], "with no scheme or port"),
        (["--revoke", "ci"], "the members are cluster/a, submitter/ci"),
        (["--in-cluster"], "give --folder, or in a pod --in-cluster"),
    ],
)
def test_wrong_arguments_change_nothing(fleet, arguments, cause):
    before, result = contents(fleet), moorline("credentials", "--folder", fleet, *arguments)
    assert (result.returncode, result.stdout) == (2, "") and cause in result.stderr
    assert contents(fleet) == before


def test_it_neither_replaces_a_lost_authority_nor_takes_over_another_folder(fleet):
    shutil.rmtree(fleet / "authorities/hub")
    assert "authorities/hub is missing" in moorline("credentials", "--folder", fleet).stderr
    assert "has other files" in moorline("credentials", "--folder", fleet / "hub").stderr


def test_credentials_that_cannot_be_used_are_named_but_not_shown(fleet):
    own = fleet / "submitters/ci"
    assert Credentials.load(own).identity.startswith("moorline://submitter/ci/")
    shutil.copy(fleet / "hub/ipam/tls.key", own / "tls.key")
    for folder, cause in ((own, "tls.key is not"), (fleet / "hub/nats", "tls.crt is not"), (fleet, "No such file")):
        for command in (["get", "pods"], ["scheduler", "--listen", "127.0.0.1:0"]):
            result = moorline(*command, "--credentials", folder, "--nats", "nats://127.0.0.1:1")
            assert result.returncode == 2 and cause in result.stderr and "KEY" not in result.stderr, result

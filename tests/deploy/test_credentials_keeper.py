"""The Deployment that keeps a single cluster's credentials, with its own rights on a real API server."""

import datetime
import json

from moorline_cli.commands.credentials import in_cluster, keeper
from moorline_cli.commands.credentials.issuer import issue, roster_of
from moorline_cli.commands.credentials.roster import changed
from moorline_kube.rest import RestClient
from tests.support.programs import ROOT
from tests.support.waiting import until

ACCOUNT = "system:serviceaccount:moorline-hub:moorline-credentials"


def on_day(day):
    def change(old):
        roster = changed(roster_of(old), {"cluster": ["default"], "operator": ["admin"]}, [], [], None, lambda: "1")
        now = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=day)
        return issue(old, roster, now, datetime.timedelta(days=730))

    return change


async def test_pods_are_restarted_once_when_their_secret_changes_and_no_more_can_be_done(own_plane, tmp_path):
    plane = own_plane
    plane.kubectl("apply", "-k", ROOT / "deploy/single-cluster")
    settings = json.loads(plane.kubeconfig.read_text())
    settings["users"][0]["user"]["token"] = plane.kubectl(
        "create", "token", "-n", "moorline-hub", "moorline-credentials"
    )
    (tmp_path / "kubeconfig").write_text(json.dumps(settings))

    def refusal(*change):
        command = "--as", ACCOUNT, "-n", "moorline-system", "set", *change, "--dry-run=server"
        return plane.attempt(*command).stderr

    until(lambda: "only restarts pods" in refusal("image", "daemonset/moorline-node-driver", "node-driver=other"))
    async with RestClient.open(tmp_path / "kubeconfig") as client:

        async def restarted_on(day):
            await in_cluster.update(client, on_day(day))
            return [name.removeprefix("moorline-") for name in await keeper.restart_outdated(client)]

        assert await restarted_on(0) == await restarted_on(400) == []
        outdated = json.dumps({"stringData": {"users.conf": "# as an older version wrote it"}})
        plane.kubectl("patch", "secret", "-n", "moorline-system", "moorline-leaf", "-p", outdated)
        assert await restarted_on(400) == ["leaf"]
        await in_cluster.update(client, on_day(500))  # and the process ends before it has restarted anything
        assert await restarted_on(500) == ["nats", "scheduler", "ipam", "ui", "leaf", "agent", "node-driver"]
        assert await restarted_on(501) == []

"""Keeps a cluster's credentials current for as long as it runs, and restarts the pods whose Secret has changed.

A changed Secret carries a revision, and a pod template carries the revisions of its Secrets. So a restart that a crash
has cut short is made up for in the next round.
"""

import asyncio
import logging
import signal
from collections.abc import Callable

from moorline_cli.commands.credentials import in_cluster
from moorline_cli.commands.credentials.issuer import Files
from moorline_cli.installation import DAEMON_SET, DEPLOYMENT, SECRET, STATEFUL_SET
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_common.runtime.logs import configure_logging
from moorline_common.runtime.tasks import run_until_first
from moorline_kube.client import KubeClient
from moorline_kube.rest import RestClient
from moorline_model import names

_PERIOD_SECONDS = 60
_READERS = (
    (STATEFUL_SET, names.HUB_NAMESPACE, "moorline-nats", ("moorline-nats", "moorline-routes")),
    (DEPLOYMENT, names.HUB_NAMESPACE, "moorline-scheduler", ("moorline-scheduler",)),
    (DEPLOYMENT, names.HUB_NAMESPACE, "moorline-ipam", ("moorline-ipam",)),
    (DEPLOYMENT, names.HUB_NAMESPACE, "moorline-ui", ("moorline-ui",)),
    (DEPLOYMENT, names.NAMESPACE, "moorline-leaf", ("moorline-leaf", "moorline-uplink")),
    (DEPLOYMENT, names.NAMESPACE, names.AGENT, (names.AGENT,)),
    (DAEMON_SET, names.NAMESPACE, names.NODE_DRIVER, (names.NODE_DRIVER,)),
)
"""Each workload, with the Secrets that its pods read when they start."""
log = logging.getLogger(__name__)


async def keep(change: Callable[[Files], Files]) -> None:
    """Runs until SIGTERM or SIGINT."""
    configure_logging("credentials", "info")
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with RestClient.open(None) as client:

        async def reconcile() -> None:
            for name in await in_cluster.update(client, change):
                log.info("wrote Secret %s", name)
            for name in await restart_outdated(client):
                log.info("restarting %s", name)

        controller = PeriodicController("the credentials", reconcile, Clock(), period=_PERIOD_SECONDS)
        await run_until_first(controller.run(), stop.wait())


async def restart_outdated(client: KubeClient) -> list[str]:
    """Rolls out each workload whose pods were started before one of their Secrets changed, and returns the names."""
    restarted = []
    for kind, namespace, name, secret_names in _READERS:
        secrets = [await client.get(SECRET, (namespace, secret)) for secret in secret_names]
        wanted = "".join(secret.metadata.annotations.get(names.CREDENTIALS, "") for secret in secrets if secret)
        workload = await client.get(kind, (namespace, name)) if wanted else None
        if workload and workload.spec["template"]["metadata"].get("annotations", {}).get(names.CREDENTIALS) != wanted:
            template = {"metadata": {"annotations": {names.CREDENTIALS: wanted}}}
            await client.update(kind, workload.key, {"spec": {"template": template}})
            restarted.append(name)
    return restarted

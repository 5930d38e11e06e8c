"""`moorline uninstall` empties a cluster of what the manifests do not own, so that deleting those leaves nothing.

It needs no service of Moorline's to work but the node drivers, and a run that was cut short can be repeated.
"""

import asyncio
from pathlib import Path

from moorline_cli.commands.uninstall import leftovers, nodes, pods, whereabouts
from moorline_cli.commands.uninstall.steps import Steps, remove
from moorline_cli.installation import DEPLOYMENT
from moorline_cli.terminal import CommandError, say
from moorline_common.runtime.clock import Clock
from moorline_kube.client import ApiError, KubeClient
from moorline_kube.rest import RestClient
from moorline_model import kinds, names

_CREDENTIALS = "moorline-credentials"


def run(kubeconfig: Path | None, *, dry_run: bool, timeout: float) -> None:
    async def main() -> None:
        async with (
            RestClient.open(kubeconfig) as client,
            RestClient.open(kubeconfig, namespace=names.NAMESPACE) as own_namespace,
        ):
            dependents = await pods.dependents(client)
            pods.refuse_irreplaceable(dependents)
            if dry_run:
                for pod in dependents:
                    say(f"would evict pod {pod.namespace}/{pod.name}")
                say("Nothing was changed.")
            else:
                await _uninstall(client, own_namespace, Steps(Clock(), timeout))

    try:
        asyncio.run(main())
    except ApiError as error:
        raise CommandError(f"cannot uninstall: {error}") from None


async def _uninstall(client: KubeClient, own_namespace: KubeClient, steps: Steps) -> None:
    # New pods go to kube-scheduler from here on. The agent stops before the evictions, or it would place their heirs.
    await steps.finish(lambda: _stop_scheduling(client))
    await steps.finish(lambda: pods.release_pods(client))
    await steps.finish(lambda: pods.evict(client))
    await steps.finish(lambda: pods.release_claims(client))
    await steps.finish(lambda: nodes.clean(client))
    await steps.finish(lambda: whereabouts.hand_back(client))
    await steps.finish(lambda: leftovers.remove_all(client, own_namespace))
    say("Moorline's manifests can be deleted now.")


async def _stop_scheduling(client: KubeClient) -> list[str]:
    for kind in (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS):
        await remove(client, kind, ("", names.WEBHOOKS))
    await remove(client, DEPLOYMENT, (names.NAMESPACE, names.AGENT))
    await remove(client, DEPLOYMENT, (names.HUB_NAMESPACE, _CREDENTIALS))
    return await nodes.still_running(client, names.AGENT, _CREDENTIALS)

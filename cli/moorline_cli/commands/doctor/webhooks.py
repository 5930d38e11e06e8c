"""Checks that a cluster's admission webhooks are registered as they should be, and that the API server reaches one."""

from collections.abc import Iterator
from typing import NamedTuple

from moorline_agent.webhooks import configurations
from moorline_cli.commands.doctor.results import Check
from moorline_cli.commands.doctor.shipped import APPLY_AGAIN
from moorline_common.errors import Unavailable
from moorline_kube.client import ApiError
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.codec import Json, decode
from moorline_model.k8s.pods import Pod
from moorline_model.network.claim_references import containers_without

_KINDS = (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS)
_TRIAL_POD: Json = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"generateName": "moorline-doctor-"},
    "spec": {
        "schedulerName": names.SCHEDULER,
        "resourceClaims": [{"name": "net", "resourceClaimName": "moorline-doctor"}],
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": "trial",
                "image": "none",
                "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
            }
        ],
    },
}


class WebhookFacts(NamedTuple):
    registered: dict[str, list[Json]]
    """By the name of their configurations."""
    trial_fault: str = ""
    """What was wrong with the dry run of a pod that needs the mutating webhook."""
    trial_refusal: str = ""
    """Why the cluster allowed no such dry run."""


async def gather(api: RestClient) -> WebhookFacts:
    registered: dict[str, list[Json]] = {}
    for name in (names.WEBHOOKS, names.OUTSIDE_WEBHOOKS):
        for kind in _KINDS:
            if configuration := await api.get(kind, ("", name)):
                registered.setdefault(name, []).extend(configuration.webhooks)
    if not registered:
        return WebhookFacts(registered)
    try:
        admitted = decode(await api.dry_run(kinds.POD, ("default", ""), _TRIAL_POD), Pod)
    except ApiError as error:
        return WebhookFacts(registered, trial_refusal=str(error))
    except Unavailable as error:
        return WebhookFacts(registered, trial_fault=str(error))
    is_complete = not containers_without(admitted.spec, ["net"])
    return WebhookFacts(registered, "" if is_complete else "a new pod's containers are not given its claims")


def judge(facts: WebhookFacts) -> Iterator[Check]:
    if not facts.registered:
        message = (
            "none is registered, so real nodes take only pods whose containers list their network claims, "
            "and another scheduler may give the same device"
        )
        yield Check("webhooks", "failed", message, APPLY_AGAIN)
        return
    faults = [fault for name, webhooks in facts.registered.items() for fault in _faults(name, webhooks)]
    if faults or facts.trial_fault:
        remedy = f"See that an agent runs and that the API server reaches its port 9443. {APPLY_AGAIN}"
        if names.OUTSIDE_WEBHOOKS in facts.registered:
            remedy += f" Delete the configurations {names.OUTSIDE_WEBHOOKS} if their `moorline up` is gone."
        yield Check("webhooks", "failed", "; ".join(faults or [facts.trial_fault]), remedy)
    elif facts.trial_refusal:
        yield Check("webhooks", "ok", f"registered, but not tried: {facts.trial_refusal}")
    else:
        yield Check("webhooks", "ok", "registered, and the API server reaches the agent")


def _faults(configuration: str, webhooks: list[Json]) -> Iterator[str]:
    present = {webhook["name"]: webhook for webhook in webhooks}
    for wanted in (webhook for kind in _KINDS for webhook in configurations.webhooks(kind, lambda _: {})):
        name = wanted["name"]
        if name not in present:
            yield f"{name} is missing from the configurations {configuration}"
        elif present[name].get("failurePolicy") != wanted["failurePolicy"]:
            yield f"{name} should have the failurePolicy {wanted['failurePolicy']}"
        elif not present[name]["clientConfig"].get("caBundle"):
            yield f"no agent has given {name} its certificate"

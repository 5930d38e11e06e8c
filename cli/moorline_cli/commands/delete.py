"""`moorline delete`."""

import asyncio

from moorline_cli.hub import Hub, reference, submittable
from moorline_cli.reading import load_for_hub, show_receipts
from moorline_cli.terminal import Failure, complain
from moorline_common.endpoint import Endpoint
from moorline_common.messages import Reference
from moorline_model import kinds

_KINDS = {
    word: kind
    for kind in (kinds.POD, kinds.SUBNET, kinds.CLAIM, kinds.TEMPLATE, kinds.CLASS, kinds.NAMESPACE)
    for word in (kind.name.lower(), kind.plural)
}


def run(nats: Endpoint, words: list[str], files: list[str], namespace: str, wait: float) -> int:
    if bool(words) == bool(files):
        raise Failure("say what to delete: [KIND] NAME..., or -f FILE", 2)
    if words:
        return asyncio.run(_delete(nats, _named(words, namespace), wait, must_exist=True))
    # A Subnet that a file only implies may serve other files too, so it goes only by name.
    items = [
        i for i in load_for_hub(files).items if submittable(i) and not (i.kind is kinds.SUBNET and i.value.implied)
    ]
    return asyncio.run(_delete(nats, [reference(item) for item in items], wait, must_exist=False))


def _named(words: list[str], namespace: str) -> list[Reference]:
    """`NAME`, `KIND/NAME` or `NAMESPACE/NAME`, after an optional KIND."""
    kind, names = (_KINDS[words[0].lower()], words[1:]) if words[0].lower() in _KINDS else (kinds.POD, words)
    if not names:
        raise Failure(f"say which {kind.plural} to delete", 2)
    references = []
    for prefix, _, name in (word.rpartition("/") for word in names):
        own = _KINDS.get(prefix.lower(), kind)
        home = namespace if not prefix or prefix.lower() in _KINDS else prefix
        references.append(Reference(own.name, home if own.namespaced else "", name))
    return references


async def _delete(nats: Endpoint, references: list[Reference], wait: float, *, must_exist: bool) -> int:
    """Pods go first, since a Subnet cannot be deleted under their leases."""
    pods = [each for each in references if each.kind == kinds.POD.name]
    async with Hub.at(nats) as hub:
        receipts = await hub.delete(pods)
        left = await hub.wait([(pod.namespace, pod.name) for pod in pods], lambda _: False, wait) if wait else []
        receipts += await hub.delete([each for each in references if each.kind != kinds.POD.name])
    accepted = show_receipts(receipts)
    for report in (entry.report for entry in left):
        complain(f"pod/{report.name} is still being deleted after {wait:g} s: {report.reason or 'no answer yet'}")
    missing = must_exist and any(receipt.result == "absent" for receipt in receipts)
    return 0 if accepted and not left and not missing else 1

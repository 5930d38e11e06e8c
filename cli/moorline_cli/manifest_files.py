"""Loads manifest files and prints receipts, for the commands that take `-f`."""

from collections import Counter
from collections.abc import Iterable

from moorline_cli.client import submission, submittable
from moorline_cli.terminal import CommandError, complain, say, usage
from moorline_common.bus.batching import MAX_BATCH_BYTES
from moorline_common.messages import Receipt
from moorline_manifests.contents import Item, Manifests
from moorline_manifests.reader import read
from moorline_model import kinds
from moorline_model.api.bundles import MAX_OBJECT_BYTES
from moorline_model.codec import encode
from moorline_model.k8s.disruption import PriorityClass
from moorline_model.k8s.meta import parse_selector
from moorline_model.nested import dig


def load(files: Iterable[str], namespace: str | None = None) -> Manifests:
    """Reads the files, and prints their notices on stderr."""
    manifests = read(files, namespace)
    for notice in (*manifests.notices, *manifests.skipped):
        complain(notice)
    return manifests


def load_for_hub(files: Iterable[str], namespace: str | None = None, selector: str = "") -> Manifests:
    """Reads the files, keeps the objects that match the selector, and warns of those that the hub does not take."""
    with usage():
        labels = parse_selector(selector)
    manifests = load(files, namespace)
    if selector:
        manifests.items = [item for item in manifests.items if labels.matches(_written_labels(item))]
        if not manifests.items:
            raise CommandError(f"no object in the files has the labels {selector}")
    skipped = Counter(
        "bound Pod" if item.kind is kinds.POD else item.kind.name for item in manifests.items if not submittable(item)
    )
    skipped.update(type(policy).__name__ for policy in manifests.policies if not isinstance(policy, PriorityClass))
    skipped.update(type(value).__name__ for value in manifests.scaling.objects)
    for kind, count in skipped.items():
        complain(f"skipping {count} {kind} object{'s' if count > 1 else ''}: only a cluster can provide that")
    return manifests


def _written_labels(item: Item) -> dict[str, str]:
    """Returns the labels written in the file.

    As for kubectl, a Deployment is chosen by its own labels, and not by those of its pods.
    """
    labels = dig(item.document.origin.data, "metadata", "labels")
    return labels if isinstance(labels, dict) else {}


def check_sizes(manifests: Manifests) -> None:
    """Reports each object that is too large for the hub.

    Call it before anything is sent, since one object that fits no message would end the submission half way.
    """
    for item in filter(submittable, manifests.items):
        limit = MAX_BATCH_BYTES if item.kind is kinds.SUBNET else MAX_OBJECT_BYTES
        if (size := len(encode(submission(item)))) > limit:
            item.document.error((), f"it has {-(-size // 1024):,} KiB as JSON, and the hub takes {limit >> 10} KiB")


def show_receipts(receipts: Iterable[Receipt], *, quiet: bool = False) -> bool:
    """Prints what became of each object, and returns whether none was refused."""
    accepted = True
    for receipt in receipts:
        name = f"{receipt.object.kind.lower()}/{receipt.object.name}"
        if receipt.result == "refused":
            complain(f"{name} refused: {receipt.message}")
            accepted = False
        elif receipt.result == "kept":
            complain(f"{name} kept: {receipt.message}")
        elif not quiet:
            say(f"{name} {'not found' if receipt.result == 'absent' else receipt.result}")
    return accepted

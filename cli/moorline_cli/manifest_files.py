"""Loads manifest files and prints receipts, for the commands that take `-f`."""

from collections.abc import Iterable

from moorline_cli.client import HubClient
from moorline_cli.submission import Submission, submission_of, without_bulk
from moorline_cli.terminal import CommandError, complain, say, usage
from moorline_common.bus.batching import MAX_BATCH_BYTES
from moorline_common.messages import TRANSLATED_TEMPLATE, Receipt
from moorline_manifests.contents import Manifests
from moorline_manifests.reader import read
from moorline_manifests.yaml.documents import Document
from moorline_model import kinds
from moorline_model.api.bundles import MAX_OBJECT_BYTES
from moorline_model.codec import encode
from moorline_model.k8s.meta import parse_selector
from moorline_model.nested import dig


def load(files: Iterable[str], namespace: str | None = None) -> Manifests:
    """Reads the files, and prints their notices on stderr."""
    manifests = read(files, namespace)
    for notice in dict.fromkeys((*manifests.notices, *manifests.skipped)):
        complain(notice)
    return manifests


def load_for_hub(files: Iterable[str], namespace: str | None = None, selector: str = "") -> Manifests:
    """Reads the files, prints their notices, and keeps the objects that match the selector."""
    with usage():
        labels = parse_selector(selector)
    manifests = read(files, namespace, for_hub=True)
    for notice in dict.fromkeys(manifests.notices):
        complain(notice)
    if selector:
        manifests.items = [item for item in manifests.items if labels.matches(_written_labels(item.document))]
        manifests.workloads = [one for one in manifests.workloads if labels.matches(_written_labels(one.document))]
        manifests.others = [document for document in manifests.others if labels.matches(_written_labels(document))]
        if not (manifests.items or manifests.workloads or manifests.others):
            raise CommandError(f"no object in the files has the labels {selector}")
    return manifests


async def submission_for(hub: HubClient, manifests: Manifests) -> Submission:
    """Sorts the objects by what this fleet takes, and says which of them only describe a cluster."""
    submission = submission_of(manifests, await hub.further_kinds())
    for kind, count in submission.described.items():
        complain(f"skipping {count} {kind} object{'s' if count > 1 else ''}: only a cluster can provide that")
    return submission


def _written_labels(document: Document) -> dict[str, str]:
    """Returns the labels written in the file.

    As for kubectl, a Deployment is chosen by its own labels, and not by those of its pods.
    """
    labels = dig(document.origin.data, "metadata", "labels")
    return labels if isinstance(labels, dict) else {}


def check_sizes(manifests: Manifests) -> None:
    """Reports each object that is too large for the hub.

    Call it before anything is sent, since one object that fits no message would end the submission half way.
    """
    subnets = [(without_bulk(item.body), item.document, MAX_BATCH_BYTES) for item in manifests.of(kinds.SUBNET)]
    others = [(body, document, MAX_OBJECT_BYTES) for body, document in submission_of(manifests, {}).outgoing]
    for body, document, limit in (*subnets, *others):
        if (size := len(encode({key: value for key, value in body.items() if key != TRANSLATED_TEMPLATE}))) > limit:
            document.error((), f"it has {-(-size // 1024):,} KiB as JSON, and the hub takes {limit >> 10} KiB")


def show_receipts(receipts: Iterable[Receipt], *, quiet: bool = False, suffix: str = "") -> bool:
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
            say(f"{name} {'not found' if receipt.result == 'absent' else receipt.result}{suffix}")
            for change in receipt.message.split("; ") if suffix and receipt.message else ():
                say(f"  {change}")
    return accepted

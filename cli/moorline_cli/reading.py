"""What the commands that take `-f` have in common."""

from collections import Counter
from collections.abc import Iterable

from moorline_cli.hub import submittable
from moorline_cli.terminal import complain, say
from moorline_common.messages import Receipt
from moorline_manifests.admission import PriorityClass
from moorline_manifests.reader import Manifests, read
from moorline_model import kinds


def load(files: Iterable[str]) -> Manifests:
    manifests = read(files)
    for notice in (*manifests.notices, *manifests.skipped):
        complain(notice)
    return manifests


def load_for_hub(files: Iterable[str]) -> Manifests:
    manifests = load(files)
    skipped = Counter(
        "bound Pod" if i.kind is kinds.POD else i.kind.name for i in manifests.items if not submittable(i)
    )
    skipped.update(type(each).__name__ for each in manifests.policies if not isinstance(each, PriorityClass))
    skipped.update(type(each).__name__ for each in manifests.scaling.objects)
    for kind, count in skipped.items():
        complain(f"skipping {count} {kind} object{'s' * (count > 1)}: only a cluster can provide that")
    return manifests


def show_receipts(receipts: Iterable[Receipt], *, quiet: bool = False) -> bool:
    """Says whether nothing was refused."""
    accepted = True
    for receipt in receipts:
        name = f"{receipt.object.kind.lower()}/{receipt.object.name}"
        if receipt.result == "refused":
            complain(f"{name} refused: {receipt.message}")
            accepted = False
        elif not quiet:
            say(f"{name} {'not found' if receipt.result == 'absent' else receipt.result}")
    return accepted

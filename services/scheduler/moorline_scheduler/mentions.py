"""What the submitted claims, templates and classes name by number, which no cluster sees until a pod uses them."""

from collections.abc import Hashable, Sequence

from moorline_model.mentions import Mention, Mentions, configs_in, interfaces_in, mentions_in
from moorline_model.meta import Object

_MOST_ADDRESSES = 1024
"""Of the fixed addresses that travel with one pod. If it is given one of the others, that address's pod waits."""


class SubmittedMentions:
    def __init__(self) -> None:
        self._all = Mentions()
        self._by_record: dict[str, list[Mention]] = {}
        self._answers: dict[Hashable, tuple[Mention, ...]] = {}

    def define(self, record: str, value: Object | None) -> None:
        self._all.count(self._by_record.pop(record, ()), -1)
        if value and (mentions := list(mentions_in(value))):
            self._by_record[record] = mentions
            self._all.count(mentions, +1)
        self._answers.clear()

    def bearing_on(self, namespace: str, definitions: Sequence[Object], *, complete: bool) -> tuple[Mention, ...]:
        """The mentions that a pod with these definitions has to heed. Unless `complete`, its cluster has more."""
        if not self._by_record:
            return ()
        key = namespace, complete, *((type(each), each.name) for each in definitions)
        if key not in self._answers:
            interfaces = [interface for each in definitions for interface in interfaces_in(configs_in(each))]
            found = list(self._all.bearing_on(namespace, interfaces if complete else None))
            addresses = [each for each in found if each.kind == "address"]
            self._answers[key] = (*(each for each in found if each.kind != "address"), *addresses[:_MOST_ADDRESSES])
        return self._answers[key]

"""The submitted claims, templates and classes, which travel with the bare pods that name them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from moorline_model import kinds
from moorline_model.api.bundles import PodBundle
from moorline_model.codec import Json, convert
from moorline_model.k8s.meta import Key, Object
from moorline_model.kinds import Kind
from moorline_model.network.mentions import Mention, Mentions, configs_in, interfaces_in, mentions_in
from moorline_scheduler.store.lifecycle import Workload

T = TypeVar("T", bound=Object)
DEPENDENCY_KINDS = {kind.name: kind for kind in (kinds.CLAIM, kinds.TEMPLATE, kinds.CLASS)}
_MOST_ADDRESSES = 1024
"""Of the fixed addresses that travel with one pod. If it is given one of the others, that address's pod waits."""


class Dependencies:
    def __init__(self) -> None:
        self._objects: dict[tuple[str, Key], Any] = {}
        self._mentions = Mentions()
        """What the objects name by number. No cluster sees that until a pod uses the object."""
        self._mentions_of: dict[tuple[str, Key], list[Mention]] = {}
        self._relevant: dict[Hashable, tuple[Mention, ...]] = {}
        self._listeners: list[Callable[[], None]] = []

    def on_change(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def change(self, body: Json, *, exists: bool) -> None:
        """Adds, replaces or removes an object."""
        kind = DEPENDENCY_KINDS[body["kind"]]
        value = convert(body, kind.type)
        name = kind.name, value.key
        self._objects.pop(name, None)
        self._mentions.count(self._mentions_of.pop(name, ()), -1)
        if exists:
            self._objects[name] = value
            if mentions := list(mentions_in(value)):
                self._mentions_of[name] = mentions
                self._mentions.count(mentions, +1)
        self._relevant.clear()
        for listener in self._listeners:
            listener()

    def routers(self) -> list[Mention]:
        return [mention for mention in self._mentions.addresses if mention.kind == "gateway"]

    def bundle(self, workload: Workload) -> PodBundle:
        """Returns the pod with the submitted objects that it names."""
        namespace = workload.key[0]
        entries = workload.pod["spec"].get("resourceClaims", ())
        claims = self._find(kinds.CLAIM, set(workload.named_claims))
        template_keys = {(namespace, entry.get("resourceClaimTemplateName", "")) for entry in entries}
        templates = self._find(kinds.TEMPLATE, template_keys)
        specs = [claim.spec for claim in claims] + [template.spec.spec for template in templates]
        classes = self._find(kinds.CLASS, {("", name) for spec in specs for name in spec.class_names})
        is_complete = len(claims) + len(templates) >= len(entries)
        return PodBundle(
            pod=workload.pod,
            claims=claims,
            templates=templates,
            classes=classes,
            mentions=self._relevant_mentions(namespace, (*claims, *templates, *classes), is_complete=is_complete),
        )

    def _find(self, kind: Kind[T], keys: set[Key]) -> tuple[T, ...]:
        return tuple(self._objects[kind.name, key] for key in sorted(keys) if (kind.name, key) in self._objects)

    def _relevant_mentions(self, namespace: str, named: Sequence[Object], *, is_complete: bool) -> tuple[Mention, ...]:
        """Returns what a pod that names these objects has to heed. Unless `is_complete`, it names a cluster's too."""
        if not self._mentions_of:
            return ()
        key = namespace, is_complete, *((type(value), value.name) for value in named)
        if key not in self._relevant:
            interfaces = [interface for value in named for interface in interfaces_in(configs_in(value))]
            found = list(self._mentions.bearing_on(namespace, interfaces if is_complete else None))
            addresses = [mention for mention in found if mention.kind == "address"]
            others = [mention for mention in found if mention.kind != "address"]
            self._relevant[key] = (*others, *addresses[:_MOST_ADDRESSES])
        return self._relevant[key]

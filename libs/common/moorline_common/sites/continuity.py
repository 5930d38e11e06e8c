"""Tells a restart of the hub's store from a rollback, and says which sites the hub has to hear from. It does no I/O.

The store's life is a series of eras. A new one begins when a NATS server has restarted, since it may have come up on
older files. The hub advances a counter in the store and announces it, and each site remembers the last that it heard.
A site that heard more than the store has proves a rollback. A site that heard the last of an era vouches for its end.
The restart counts as clean once half of the sites vouch, or one does and the others have had time to contradict it.
Until one of the two is known, and after a rollback, the hub is recovering: it waits for a report from every site.
"""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from msgspec.structs import replace

from moorline_common.messages import Checkpoint
from moorline_model.codec import Record

ReportKind: TypeAlias = Literal["pods", "addresses"]
TICK_SECONDS = 2.0
_SLACK_MILLISECONDS = 3000 * TICK_SECONDS
"""A site may have missed the last announcement, and have stored the one before it."""
_OBJECTION_SECONDS = 10
"""A lone site that vouches may have been cut off since a snapshot. The others get this long to say so."""
_REMEMBERED_ERAS = 128
_REMEMBERED_SERVERS = 16


class HubState(Record, frozen=True):
    era: str = ""
    """Empty for a store in which no counter was kept."""
    began: float = 0
    counter: int = 0
    """Milliseconds on the hub's clocks, which never go back."""
    past: dict[str, int] = {}
    """The last counter of each earlier era."""
    servers: tuple[str, ...] = ()
    """The runs of NATS servers that have been seen with this store."""
    restore: str = ""
    """The last value of `--restored` that was acted on."""
    sites: tuple[str, ...] = ()
    retired: tuple[str, ...] = ()
    awaited: dict[ReportKind, tuple[str, ...]] = {}
    unproven: str | None = None
    """The era whose end a site could still vouch for, which would end the recovery. None after a rollback."""
    vouchers: tuple[str, ...] = ()
    vouched: float = 0
    """When the first of them vouched."""
    cordoned: tuple[str, ...] = ()
    draining: tuple[str, ...] = ()
    """These are cordoned too."""

    @property
    def recovering(self) -> bool:
        return bool(self.awaited)

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.era, self.counter, self.sites, self.cordoned)

    def awaits(self, topic: ReportKind) -> tuple[str, ...]:
        return self.awaited.get(topic, ())


def started(state: HubState, server: str, restore: str, roster: Iterable[str], era: str, now: float) -> HubState:
    """Returns the state after a service has connected. A new NATS server or a declared restore begins a new era.

    `roster` has the sites that the credentials name.
    """
    restored = restore not in ("", state.restore)
    if server in state.servers and not restored:
        return state
    servers = (*_except(state.servers, server), server)[-_REMEMBERED_SERVERS:]
    state = replace(state, servers=servers, restore=restore or state.restore)
    if restored or not (state.era or state.sites):
        return _new_era(state, era, now, roster, unproven=None)
    return _new_era(state, era, now, (), unproven=state.unproven if state.recovering else state.era)


def joined(
    state: HubState, site: str, heard: Checkpoint | None, roster: Iterable[str], era: str, now: float
) -> HubState:
    """Returns the state after a site has said which checkpoint it heard last. `era` names a new era, if one begins."""
    known = site in state.sites
    if site not in state.retired:
        state = replace(state, sites=tuple(sorted({*state.sites, site})))
    counters = state.past | {state.era: state.counter}
    if heard and heard.counter > counters.get(heard.era, -1):
        state = replace(state, cordoned=tuple(sorted({*state.cordoned, *heard.cordoned})))
        return _new_era(state, era, now, (*roster, *heard.sites), unproven=None)
    if heard:
        vouches = heard.era == state.unproven and counters[heard.era] - heard.counter <= _SLACK_MILLISECONDS
    else:
        vouches = known and state.unproven == ""
    if not vouches:
        return state
    vouchers = tuple(sorted({*state.vouchers, site}))
    if 2 * len(vouchers) < len(state.sites):
        return replace(state, vouchers=vouchers, vouched=state.vouched if state.vouchers else now)
    return _proven_clean(state)


def reported(state: HubState, site: str, topic: ReportKind, era: str) -> HubState:
    """Returns the state after the hub has stored a site's report. A report from an earlier era changes nothing."""
    return _stop_awaiting(state, site, [topic]) if era == state.era else state


def ticked(state: HubState, now: float) -> HubState:
    """Returns the state with its counter advanced. It ends a recovery whose vouchers nobody contradicted in time."""
    if state.vouchers and now - state.vouched > _OBJECTION_SECONDS:
        state = _proven_clean(state)
    return replace(state, counter=max(state.counter + 1, int(now * 1000)))


def retired(state: HubState, site: str) -> HubState:
    state = replace(state, sites=_except(state.sites, site), retired=tuple(sorted({*state.retired, site})))
    return _stop_awaiting(state, site, list(state.awaited))


def readmitted(state: HubState, site: str) -> HubState:
    return replace(state, sites=tuple(sorted({*state.sites, site})), retired=_except(state.retired, site))


def cordoned(state: HubState, site: str, level: str) -> HubState:
    """Returns the state with the site `uncordoned`, `cordoned` or `draining`."""
    closed, draining = _except(state.cordoned, site), _except(state.draining, site)
    return replace(
        state,
        cordoned=closed if level == "uncordoned" else tuple(sorted((*closed, site))),
        draining=tuple(sorted((*draining, site))) if level == "draining" else draining,
    )


def _proven_clean(state: HubState) -> HubState:
    return replace(state, awaited={}, unproven=None, vouchers=())


def _new_era(state: HubState, era: str, now: float, more_sites: Iterable[str], unproven: str | None) -> HubState:
    """Begins an era in which the hub awaits both reports of every site that is not retired."""
    sites = tuple(sorted({*state.sites, *more_sites}.difference(state.retired)))
    past = dict([*state.past.items(), (state.era, state.counter)][-_REMEMBERED_ERAS:])
    awaited: dict[ReportKind, tuple[str, ...]] = {"pods": sites, "addresses": sites} if sites else {}
    unproven = unproven if unproven in past else None
    if unproven is None:  # the store is older than the fleet, so a drain that it remembers may have been called off
        state = replace(state, draining=())
    state = replace(state, era=era, began=now, past=past, sites=sites, awaited=awaited, unproven=unproven, vouchers=())
    return ticked(state, now)


def _stop_awaiting(state: HubState, site: str, topics: list[ReportKind]) -> HubState:
    awaited = state.awaited | {topic: _except(state.awaits(topic), site) for topic in topics}
    return replace(state, awaited={topic: sites for topic, sites in awaited.items() if sites})


def _except(names: tuple[str, ...], unwanted: str) -> tuple[str, ...]:
    return tuple(name for name in names if name != unwanted)

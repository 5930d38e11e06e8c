"""What a standby agent asks its leader when the API server has called its webhook."""

from moorline_model.codec import Record
from moorline_model.k8s.claims import ClaimState
from moorline_model.k8s.meta import Key


class ProposedBinding(Record, frozen=True, tag="binding"):
    pod: Key
    uid: str
    """Empty if the other scheduler does not say."""
    node: str


class ProposedAllocation(Record, frozen=True, tag="allocation"):
    claim: Key
    version: str
    """The `resourceVersion` that the write replaces."""
    status: ClaimState


class Arbitrate(Record, frozen=True):
    proposal: ProposedBinding | ProposedAllocation


class Ruling(Record, frozen=True):
    denial: str = ""
    """Why the write must not happen. If this is empty, it may."""

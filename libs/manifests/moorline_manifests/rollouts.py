"""Finds the Deployments in files whose rollouts would wait for a VLAN or an address that an old pod holds."""

import contextlib
from collections.abc import Iterable

import msgspec

from moorline_manifests.yaml.documents import Document
from moorline_model.codec import Json, convert
from moorline_model.k8s.deployments import Deployment
from moorline_model.kinds import Namespace
from moorline_model.nested import dig
from moorline_model.network.rollouts import rollout_warning


def caution(workload: Json, held: str, documents: Iterable[Document]) -> str | None:
    """Returns the warning for a workload whose pods each hold `held` for themselves, if it is due."""
    name = dig(workload, "metadata", "namespace") or "default"
    found = (
        one.data for one in documents if (one.data["kind"], dig(one.data, "metadata", "name")) == ("Namespace", name)
    )
    with contextlib.suppress(msgspec.ValidationError):  # the reader reports that
        if workload["kind"] == "Deployment":
            return rollout_warning(convert(workload, Deployment), convert(next(found, {}), Namespace), held)
    return None

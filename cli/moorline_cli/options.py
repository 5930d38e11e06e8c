"""Options that several commands share. Every flag can also be set by a `MOORLINE_*` variable."""

import glob
import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_NATS = "nats://127.0.0.1:4222"


def flag(name: str, description: str, *aliases: str, **settings: Any) -> Any:
    variable = "MOORLINE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", *aliases, envvar=variable, help=description, **settings)


def _namespace(name: str | None) -> str | None:
    if name is None:
        return None
    from moorline_model.k8s.meta import check_name

    try:
        return check_name(name, dots=False)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def namespace(description: str) -> Any:
    return flag("namespace", description, "-n", metavar="NAME", callback=_namespace)


class Output(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class Sampling(StrEnum):
    RANDOM = "random"
    ROUND_ROBIN = "round-robin"


def _complete_files(incomplete: str) -> list[str]:
    """Lists file names for fish. bash and zsh fall back to their own file names."""
    if "fish" not in os.environ.get("_MOORLINE_COMPLETE", ""):
        return []
    return [path + "/" * os.path.isdir(path) for path in sorted(glob.glob(glob.escape(incomplete) + "*"))]


_FILES = flag(
    "filename",
    "A file, a folder, or - for standard input. Repeatable.",
    "-f",
    metavar="FILE",
    autocompletion=_complete_files,
)
Files = Annotated[list[str], _FILES]
OptionalFiles = Annotated[list[str] | None, _FILES]
DefaultNamespace = Annotated[str | None, namespace("For the objects that name none.")]
Selector = Annotated[str, flag("selector", "Only what has these labels: app=upf,tier!=core.", "-l", metavar="LABELS")]
Nats = Annotated[str, flag("nats", "The NATS server.", metavar="URL")]
Credentials = Annotated[
    Path | None, flag("credentials", "A folder from `moorline credentials`, for a closed bus.", metavar="FOLDER")
]
Format = Annotated[Output, flag("output", "How to print.", "-o")]
Weights = Annotated[list[str] | None, flag("score", "A score's weight. Repeatable.", metavar="NAME=WEIGHT")]
Listen = Annotated[str, flag("listen", "Where to serve /metrics, /healthz and /readyz.", metavar="HOST:PORT")]
AddressFile = Annotated[Path | None, flag("address-file", "Write the bound HTTP address here; for port 0.")]
Logging = Annotated[LogLevel, flag("log-level", "The least that is logged. Decisions about pods are `info`.")]
Replicas = Annotated[int, flag("replicas", "Copies of a JetStream bucket that has to be created.", min=1, max=5)]
Restored = Annotated[
    str, flag("restored", "After a restore of the store, a text not given before, such as the date.", metavar="TEXT")
]
Failover = Annotated[
    float, flag("failover-seconds", "How long a cluster is silent before its Deployments start elsewhere.", min=1)
]
DryRun = Annotated[bool, flag("dry-run", "Only show what would be freed.")]
Cluster = Annotated[str, flag("cluster", "The cluster's name in the fleet.")]
Strategy = Annotated[Sampling, flag("sampling", "How the share to look at first is chosen.")]


class DoctorPart(StrEnum):
    CLUSTER = "cluster"
    BUS = "bus"

"""Where the bus is. Apart from the bus, so that the command line can name it without importing a NATS client."""

from pathlib import Path
from typing import NamedTuple


class Endpoint(NamedTuple):
    url: str
    """One server, or several with commas between them."""
    credentials: Path | None = None

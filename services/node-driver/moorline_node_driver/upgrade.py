"""Takes off a node what version 0.1.0 put there to attach interfaces: a chained CNI plugin, and a copy of a config."""

import logging
from pathlib import Path

log = logging.getLogger(__name__)


def remove_chained_plugin(conf_dir: Path, bin_dir: Path, state_dir: Path) -> None:
    """Removes the config first, so that the runtime never looks for a plugin that is gone. No interface is touched."""
    for path in (conf_dir / "0-moorline.conflist", bin_dir / "moorline-cni", state_dir / "cni.sock"):
        if path.exists():
            path.unlink()
            log.info("removed %s", path)

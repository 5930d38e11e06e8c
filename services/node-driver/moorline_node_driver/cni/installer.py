"""Puts the chained plugin into the container runtime's path, keeps it there, and takes it out.

A runtime uses the config whose name sorts first. Ours is a copy of the primary CNI's with the plugin added, under a
name that sorts before it. Editing the primary's own file would leave a gap, each time the primary rewrote it, in which
a pod could start without its interfaces.
"""

import contextlib
import json
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from importlib.resources import as_file, files
from pathlib import Path

from moorline_common.errors import SettingsError
from moorline_model.codec import Json
from moorline_node_driver.files import write

PLUGIN = "moorline-cni"
CONFLIST = "0-moorline.conflist"


def plugin_binary(given: Path | None) -> bytes:
    """Returns the chained plugin's binary: the one given, the one on PATH, or else one compiled from our source."""
    if found := given or shutil.which(PLUGIN):
        return Path(found).read_bytes()
    if not shutil.which("cc"):
        raise SettingsError(f"no {PLUGIN} on PATH and no C compiler to build it: give --cni-plugin (see `make cni`)")
    with as_file(files("moorline_node_driver.cni") / f"{PLUGIN}.c") as source, tempfile.TemporaryDirectory() as folder:
        built = subprocess.run(["cc", "-O2", "-static", "-s", "-o", PLUGIN, source], cwd=folder, capture_output=True)
        if built.returncode:
            raise SettingsError(f"cannot build {PLUGIN}: {built.stderr.decode(errors='replace')[-300:]}")
        return Path(folder, PLUGIN).read_bytes()


@dataclass(frozen=True)
class CniInstaller:
    """Keeps the chained plugin's binary and config list in the container runtime's folders."""

    bin_dir: Path
    conf_dir: Path
    state_dir: Path

    def ensure(self, binary: bytes) -> str | None:
        """Installs or repairs the binary and the config list.

        Returns what is wrong if the plugin is still not in the runtime's path.
        """
        configs = sorted(
            path
            for path in self.conf_dir.glob("*")
            if path.suffix in (".conf", ".conflist", ".json") and path.name != CONFLIST
        )
        ours = self.conf_dir / CONFLIST
        if not configs:  # our copy stays, or the primary's would be first for a moment when it came back
            return f"{self.conf_dir} has no primary CNI config"
        if configs[0].name < CONFLIST:
            return f"{configs[0]} sorts before {CONFLIST}, so the runtime would not run Moorline's plugin"
        installed = self.bin_dir / PLUGIN
        if not installed.exists() or installed.stat().st_size != len(binary):
            self.install(binary)
        try:
            content = json.dumps(self._chained(json.loads(configs[0].read_bytes())), indent=2).encode()
        except (OSError, ValueError, TypeError, KeyError) as error:  # it may be half written; our last copy still holds
            return None if ours.exists() else f"cannot read {configs[0]}: {error}"
        if not ours.exists() or ours.read_bytes() != content:
            write(ours, content)
        return None

    def install(self, binary: bytes) -> None:
        write(self.bin_dir / PLUGIN, binary, sync=True, mode=0o755)

    def uninstall(self) -> None:
        for path in (self.conf_dir / CONFLIST, self.bin_dir / PLUGIN):
            with contextlib.suppress(FileNotFoundError):
                path.unlink()

    def _chained(self, primary: Json) -> Json:
        """Returns the primary CNI's config as a list that ends in our plugin."""
        if "plugins" not in primary:
            primary = {"cniVersion": primary["cniVersion"], "name": primary["name"], "plugins": [primary]}
        entry = {
            "type": PLUGIN,
            "stateDir": str(self.state_dir),
            "capabilities": {"io.kubernetes.cri.pod-annotations": True},
        }
        return primary | {"plugins": [*primary["plugins"], entry]}

"""Installs the hook on the node: its binary, and for each claim a CDI device through which the runtime runs it."""

import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import as_file, files
from pathlib import Path

from moorline_common.errors import SettingsError
from moorline_model.codec import Json, encode
from moorline_node_driver.files import write

PROGRAM = "moorline-hook"
_KIND = "moorline.dev/network"
_TIMEOUT_SECONDS = 100
"""More than the hook waits by itself, and less than the kubelet waits for a container to start."""


def cdi_device(claim_uid: str) -> str:
    return f"{_KIND}={claim_uid}"


def hook_binary(given: Path | None) -> bytes:
    """Returns the hook's binary: the one given, the one on PATH, or else one compiled from our source."""
    if found := given or shutil.which(PROGRAM):
        return Path(found).read_bytes()
    if not shutil.which("cc"):
        raise SettingsError(f"no {PROGRAM} on PATH and no C compiler to build it: give --hook (see `make hook`)")
    with as_file(files(__package__) / f"{PROGRAM}.c") as source, tempfile.TemporaryDirectory() as folder:
        built = subprocess.run(["cc", "-O2", "-static", "-s", "-o", PROGRAM, source], cwd=folder, capture_output=True)
        if built.returncode:
            raise SettingsError(f"cannot build {PROGRAM}: {built.stderr.decode(errors='replace')[-300:]}")
        return Path(folder, PROGRAM).read_bytes()


@dataclass(frozen=True)
class HookInstaller:
    state_dir: Path
    cdi_dir: Path

    @functools.cached_property
    def program(self) -> Path:
        return self.state_dir / "bin" / PROGRAM

    @property
    def spec(self) -> Path:
        return self.cdi_dir / "moorline.json"

    def install(self, binary: bytes) -> None:
        write(self.program, binary, sync=True, mode=0o755)

    def ensure(self, binary: bytes, claim_uids: Iterable[str]) -> str | None:
        """Puts back whatever is missing. Returns what is wrong if the runtime still could not run the hook."""
        devices = list(map(self._device, sorted(claim_uids)))
        content = encode({"cdiVersion": "0.6.0", "kind": _KIND, "devices": devices}) if devices else None
        try:
            if not self.program.exists():
                self.install(binary)
            self.cdi_dir.mkdir(parents=True, exist_ok=True)
            if content != (self.spec.read_bytes() if self.spec.exists() else None):
                write(self.spec, content, mode=0o644)
        except OSError as error:
            return f"cannot install the hook: {error}"
        if not os.access(self.cdi_dir, os.W_OK):
            return f"cannot write to {self.cdi_dir}"
        if not os.access(self.program, os.X_OK):
            return f"{self.program} cannot be run: give a --state-dir that is not mounted noexec"
        return None

    def uninstall(self) -> None:
        self.spec.unlink(missing_ok=True)
        self.program.unlink(missing_ok=True)

    def _device(self, claim_uid: str) -> Json:
        hook = {
            "hookName": "createRuntime",
            "path": str(self.program),
            "args": [PROGRAM, str(self.state_dir), claim_uid],
            "timeout": _TIMEOUT_SECONDS,
        }
        return {"name": claim_uid, "containerEdits": {"hooks": [hook]}}

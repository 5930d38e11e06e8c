"""Takes off a node what the driver has put there. The driver must have stopped."""

import contextlib
import shutil
from pathlib import Path

from moorline_common.errors import SettingsError
from moorline_common.runtime import folder_lock
from moorline_node_driver import subinterfaces
from moorline_node_driver.hook.installer import HookInstaller
from moorline_node_driver.upgrade import remove_chained_plugin

_FOLDERS = ("bin", "confirmed", "sandboxes", "pods")
_FILES = ("*.refused", "hook.sock", "lock")


def uninstall(state_dir: Path, cdi_dir: Path, cni_conf_dir: Path, cni_bin_dir: Path) -> None:
    """Removes the hook. The records and the VLAN sub-interfaces go too, unless a pod's claim is still prepared."""
    has_been_used = (state_dir / "lock").exists()
    with contextlib.ExitStack() as held:
        if has_been_used:
            running = SettingsError(f"a node driver is using {state_dir}: stop it first")
            held.enter_context(folder_lock.locked(state_dir, running))
        remove_chained_plugin(cni_conf_dir, cni_bin_dir, state_dir)
        HookInstaller(state_dir, cdi_dir).uninstall()
        if has_been_used and not any(state_dir.glob("*.json")):
            _remove_state(state_dir)


def _remove_state(state_dir: Path) -> None:
    subinterfaces.remove_all_but(())
    for name in _FOLDERS:
        if (state_dir / name).exists():
            shutil.rmtree(state_dir / name)
    for pattern in _FILES:
        for path in state_dir.glob(pattern):
            path.unlink()

"""The real plugins for VLANs, ipvlans and VRFs, under User-mode Linux, since many hosts' kernels have no 802.1Q."""

import os
import shlex
import subprocess
import sys

from tests.support.namespaces import CNI_PLUGINS
from tests.support.programs import ROOT, require, unpacked

_MODULES = (
    *("llc", "stp", "garp", "mrp", "8021q", "veth", "crc-ccitt", "ipv6"),
    *("ipvlan", "macvlan", "af_packet", "bridge", "vrf"),
)


def test_a_pod_is_on_its_vlan_and_no_other(tmp_path):
    require("linux.uml", "busybox", "ip", "cc", CNI_PLUGINS / "vlan")
    modules = [path for name in _MODULES for path in unpacked("usr/lib/uml/modules").rglob(f"{name}.ko")]
    steps = [
        "#!/bin/sh",
        f"export PATH={shlex.quote(os.environ['PATH'])} TMPDIR=/run PYTHONDONTWRITEBYTECODE=1",
        "mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t tmpfs tmpfs /run",
        *(shlex.join(["busybox", "insmod", str(path)]) for path in modules),
        f"cd {shlex.quote(str(ROOT))} && {shlex.quote(sys.executable)} -m tests.node.on_vlan_kernel",
        "busybox poweroff -f",
    ]
    (init := tmp_path / "init").write_text("\n".join(steps) + "\n")
    init.chmod(0o755)
    root = ["root=/dev/root", "rootfstype=hostfs", "rootflags=/", "ro", f"init={init}"]
    command = ["linux.uml", "mem=1G", f"uml_dir={tmp_path}", *root, "con=null", "con0=null,fd:1", "quiet"]
    console = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, start_new_session=True, timeout=280
    )
    assert "every check passed" in console.stdout, console.stdout[-4000:] + console.stderr[-1000:]

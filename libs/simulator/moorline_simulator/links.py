"""Stands in for the CNI plugins, with the kernel's rules: a parent must exist, and carries each VLAN id once."""

from moorline_model.codec import Json, digest
from moorline_model.network.cni import PARENT_KEYS
from moorline_node_driver.cni.runtime import CniError, Command, Sandbox


class SimulatedLinks:
    def __init__(self) -> None:
        self.nics: list[str] = []
        self._made: dict[tuple[str, str], tuple[str, int | None]] = {}

    async def __call__(self, command: Command, sandbox: Sandbox, interface: str, config: Json) -> Json:
        key, kind = (sandbox.id, interface), config["type"]
        if command == "DEL":
            self._made.pop(key, None)
        if command != "ADD" or kind not in PARENT_KEYS:
            return dict(config.get("prevResult", {}))
        link = config[PARENT_KEYS[kind]], config["vlanId"] if kind == "vlan" else None
        if kind != "bridge" and link[0] not in self.nics:
            raise CniError(f"no link named {link[0]}")
        if key in self._made or (link[1] and link in self._made.values()):
            raise CniError(f"cannot create {interface}: file exists")
        self._made[key] = link
        made = {"name": interface, "mac": bytes.fromhex("02" + digest(key)[:10]).hex(":"), "sandbox": sandbox.id}
        return {"interfaces": [made], "ips": (config.get("ipam") or {}).get("addresses", [])}

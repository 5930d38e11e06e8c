"""A control plane that logs the requests of Moorline's ServiceAccounts."""

import json

from tests.support.control_plane import CONSUMABLE, ControlPlane


class AuditedPlane(ControlPlane):
    def __init__(self, folder, address):
        super().__init__(folder, CONSUMABLE)
        self.address = address

    @classmethod
    def running(cls, folder, address="127.0.0.1"):
        folder.mkdir()
        rules = [
            {"level": "Metadata", "userGroups": [f"system:serviceaccounts:moorline-{n}" for n in ("hub", "system")]}
        ]
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules}
        (folder / "audit.json").write_text(json.dumps(policy))
        return cls(folder, address).started()

    def spawn(self, program, **flags):
        if program == "kube-apiserver":
            self.port = flags["secure_port"]
            flags |= {"bind_address": self.address}
            flags |= {"audit_policy_file": self.folder / "audit.json", "audit_log_path": self.folder / "audit.log"}
        super().spawn(program, **flags)

    def requests(self):
        """Each one by a ServiceAccount of ours: its name, the verb, the resource and the status."""
        for event in map(json.loads, (self.folder / "audit.log").read_text().splitlines()):
            target = event.get("objectRef", {})
            resource = "/".join(filter(None, (target.get("resource"), target.get("subresource"))))
            yield event["user"]["username"].split(":")[-1], event["verb"], resource, event["responseStatus"]["code"]

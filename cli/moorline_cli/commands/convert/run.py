"""`moorline convert`."""

from moorline_cli import printers
from moorline_cli.options import Output
from moorline_cli.terminal import complain
from moorline_manifests.reader import read
from moorline_manifests.yaml.documents import dig
from moorline_model import kinds, names
from moorline_model.codec import Json, plain


def _turn(body: Json) -> int:
    """kubectl applies objects one at a time. An address must be reserved before a Subnet offers it to any pod."""
    if body["kind"] == kinds.SUBNET.name:
        return 0 if dig(body, "spec", "reserved") else 1
    return 2 if body["kind"] == kinds.NAMESPACE.name else 3


def _headed(body: Json) -> Json:
    return {key: body[key] for key in ("apiVersion", "kind", "metadata") if key in body} | body


def run(files: list[str], namespace: str | None, output: Output) -> None:
    manifests = read(files, namespace)
    for notice in manifests.notices:
        complain(notice)
    for item in manifests.of(kinds.SUBNET):  # printed, an implied Subnet is spelled out
        item.body["metadata"].get("annotations", {}).pop(names.IMPLIED, None)
    objects = plain([_headed(body) for body in sorted(manifests.plain, key=_turn)])
    for metadata in (body.get("metadata") for body in objects):
        if isinstance(metadata, dict) and metadata.get("annotations") == {}:
            del metadata["annotations"]
    if output is Output.JSON:
        printers.as_data(output, {"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        printers.as_yaml(objects)

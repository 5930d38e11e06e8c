"""`moorline convert` prints manifest files as plain Kubernetes objects, with other dialects translated."""

from moorline_cli import printers
from moorline_cli.options import Output
from moorline_cli.terminal import complain
from moorline_manifests.reader import read
from moorline_model import kinds, names
from moorline_model.codec import Json, plain
from moorline_model.nested import dig


def _apply_order(body: Json) -> int:
    """Returns the object's rank in the output.

    kubectl applies objects one at a time. An address must be reserved before a Subnet offers it to any pod.
    """
    if body["kind"] == kinds.SUBNET.name:
        return 0 if dig(body, "spec", "reserved") else 1
    return 2 if body["kind"] == kinds.NAMESPACE.name else 3


def _with_header_first(body: Json) -> Json:
    """Moves `apiVersion`, `kind` and `metadata` to the front."""
    return {key: body[key] for key in ("apiVersion", "kind", "metadata") if key in body} | body


def run(files: list[str], namespace: str | None, output: Output) -> int:
    """Returns 1 if a pod was left on Multus. What is printed can be applied even then."""
    manifests = read(files, namespace, converting=True)
    for notice in manifests.notices:
        complain(notice)
    for item in manifests.of(kinds.SUBNET):  # printed, an implied Subnet is spelled out
        item.body["metadata"].get("annotations", {}).pop(names.IMPLIED, None)
    objects = plain([_with_header_first(body) for body in sorted(manifests.plain, key=_apply_order)])
    for body in objects:
        metadata = body.get("metadata")
        if isinstance(metadata, dict) and metadata.get("annotations") == {}:
            del metadata["annotations"]
    if output is Output.JSON:
        printers.as_data(output, {"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        printers.as_yaml(objects)
    return 0 if manifests.is_converted else 1

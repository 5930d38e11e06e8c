"""`moorline convert`."""

import sys

import yaml

from moorline_cli import showing
from moorline_cli.options import Output
from moorline_cli.terminal import complain
from moorline_manifests.reader import read
from moorline_model import kinds, names
from moorline_model.codec import plain


def run(files: list[str], output: Output) -> None:
    manifests = read(files)
    for notice in manifests.notices:
        complain(notice)
    for item in manifests.of(kinds.SUBNET):  # printed, an implied Subnet is spelled out
        item.body["metadata"].get("annotations", {}).pop(names.IMPLIED, None)
    objects = plain(sorted(manifests.plain, key=lambda body: body["kind"] != kinds.NAMESPACE.name))
    for metadata in (body.get("metadata") for body in objects):
        if isinstance(metadata, dict) and metadata.get("annotations") == {}:
            del metadata["annotations"]
    if output is Output.JSON:
        showing.as_data(output, {"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        yaml.safe_dump_all(objects, sys.stdout, sort_keys=False)

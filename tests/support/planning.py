"""Runs `plan` in this process, on objects from the builders."""

import re

import yaml

from moorline_cli.commands.plan.run import planned
from moorline_manifests.reader import read_texts
from moorline_model import names
from moorline_scheduling.plugins import parse_weights
from tests.support.objects import as_yaml


def read(*objects):
    return read_texts([("test.yaml", as_yaml(*objects))])


def plan(*objects, scores=()):
    return planned(read(*objects), parse_weights(scores), feasible=True)


def one(*objects, **settings):
    """The last pod's report."""
    return plan(*objects, **settings)[-1]


def fits(*objects):
    return [name.partition("/")[2] for name in one(*objects).feasible_nodes]


def addresses(report):
    return [address for attachment in report.attachments for address in attachment.addresses]


def codes(report):
    return {shortage.code for shortage in report.shortages}


def with_shared_subnet_names(converted):
    """`convert`'s output, without the suffix that gives each definition's Subnets names of their own."""
    subnets = [each["metadata"]["name"] for each in yaml.safe_load_all(converted) if each["kind"] == "Subnet"]
    for name in subnets:
        if not name.startswith(names.POOL_PREFIX) and re.search(r"\d-[0-9a-f]{6}(-[0-9a-f]{6})?$", name):
            converted = converted.replace(f"name: {name}\n", f"name: {name[:-7]}\n")
    return converted

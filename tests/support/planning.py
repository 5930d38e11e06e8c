"""Runs `plan` in this process, on objects from the builders."""

from moorline_cli.commands.plan.run import planned
from moorline_manifests.reader import read_texts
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

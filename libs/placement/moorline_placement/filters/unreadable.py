"""A node that holds a pod or claim which cannot be decoded has no room that can be counted on."""

from collections.abc import Iterator

import numpy as np

from moorline_placement.filters.base import Question, Rejection, rejection
from moorline_placement.verdicts import Refusal


def check(question: Question) -> Iterator[Rejection]:
    for what, subject in (("the pod", question.pod), *((each.label, each.claim) for each in question.ask.claims)):
        if subject.unreadable:
            raise Refusal.invalid(f"{what} cannot be read: {subject.unreadable}")
    table = question.state.table
    for node, what in question.state.unreadable.values():
        if node in table.rows:
            yield rejection(np.arange(len(table)) == table.rows[node], "unreadable", what)

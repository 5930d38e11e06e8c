"""An upper estimate of the work in one evaluation of a selector.

The API server refuses a costly selector, but one in a file or a fleet pod has not been through it, and the evaluator
limits only the number of loop steps. Values can grow only through variables, `replace`, `join` and `lists.range`.
"""

import math
import re

MOST_WORK = 10**8
_MOST_STEPS = 10_000
_ATTRIBUTE_BYTES = 64
_ATTRIBUTES = 32
_STRING = re.compile(
    r"//[^\n]*|[bB]?[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|\"[^\"]*\")"
    r"|'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^'\\])*'|\"(?:\\.|[^\"\\])*\"",
    re.DOTALL,
)
_BINDING = re.compile(r"\b(?:bind|map|optMap|optFlatMap|transform\w+)\s*\(\s*(\w+)\s*,(?:\s*(\w+)\s*,)?")
_LOOP = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|filter|map|sortBy|transform\w+)\s*\(")
_REPLACE_OR_JOIN = re.compile(
    r"""\.\s*(?:replace\s*\(\s*(?:"\d+"\s*,\s*"(\d+)"\s*[,)])?|join\s*\(\s*(?:"(\d+)"\s*\))?)"""
)
_RANGE = re.compile(r"\brange\s*\(\s*(?:(\d{1,9})\s*\))?")


def work(expression: str) -> float:
    """Returns an upper estimate of the bytes that one evaluation handles."""
    lengths = [_ATTRIBUTE_BYTES]

    def to_length(match: re.Match[str]) -> str:
        """Replaces a string literal with its length in quotes, and a comment with a space."""
        lengths.append(len(match[0]))
        return " " if match[0].startswith("//") else f'"{max(1, len(match[0]) - 2)}"'

    code = _STRING.sub(to_length, expression)
    ranges = [int(size or 10**6) for size in _RANGE.findall(code)]
    items = max(_ATTRIBUTES, code.count(","), *ranges)
    reuse = math.prod(
        max(1, len(re.findall(rf"(?<![\w.]){name}\b", code)) - 1)
        for names in _BINDING.findall(code)
        for name in names
        if name
    )
    size = max(*lengths, items) * reuse
    for texts in _REPLACE_OR_JOIN.findall(code):  # a text that is not written out may be as long as any value so far
        size = min(size * (int("".join(texts)) if any(texts) else size), MOST_WORK + 1)
    return min(size, MOST_WORK + 1) * min(items ** min(len(_LOOP.findall(code)), 3), _MOST_STEPS)

"""Finds the attributes that a selector can read, so that devices which differ only in others share one result."""

import functools
import re

_PLAIN_STRING = re.compile(r"""\"[^"'\\\n]*"|'[^"'\\\n]*'""")
_COMPUTED_KEYS = re.compile(
    r"""['"\\+{`]|//|\$\s*\$"""  # a key that is escaped or joined together, or a whole map to compare with
    r"|\b(?:size|exists\w*|all|map|filter|transform\w+|sortBy)\s*\("  # a walk over the keys
    r"|[\w\])$]\s*\[(?!\??\s*\$\s*\])"  # an index that is not written out
    r"|[^$\s]\s*\bin\b"  # a test for a key that is not written out
)
_LIST_TEST = re.compile(r"\bin\s*\[[\d$,\s-]*\]")


@functools.lru_cache(maxsize=4096)
def names_read(expressions: tuple[str, ...]) -> frozenset[str] | None:
    """Returns every word in the selectors, a superset of the names that they read. None if they may compute a name."""
    for expression in expressions:
        if _COMPUTED_KEYS.search(_LIST_TEST.sub("", _PLAIN_STRING.sub("$", expression))):
            return None
    return frozenset(word for expression in expressions for word in re.findall(r"\w+", expression))

"""Finds text that every match of an RE2 pattern contains, so that a log without it needs no matching."""

import itertools
import re

_TOKEN = re.compile(
    r"""\\(?:[pPx]\{[^}]*\} | x.. | [pP]. | [0-7]{1,3} | .)  # an escape
    | \[\^?\]?(?:\[:\^?[a-z]+:\] | \\. | [^\]\\])*+\]  # a class
    | \{\d+(?:,\d*)?\}  # a repeat count
    | .""",
    re.X | re.S,
)
_CHANGES_MEANING = re.compile(r"\\Q|\(\?(?!:|P?<)|-\[:")  # quoting, flags, and a range that ends in `[`


def required_text(pattern: str) -> str:
    """The longest run of plain characters outside all groups; empty if nothing is certain. `pattern` is valid."""
    if _CHANGES_MEANING.search(pattern):
        return ""
    runs, depth = [""], 0
    for token, following in itertools.pairwise([*_TOKEN.findall(pattern), " "]):
        if token == "|" and not depth:
            return ""
        depth += (token == "(") - (token == ")")
        if depth or token[0] in ".^$*+?{}()[]\\" or following[0] in "*+?{":
            runs.append("")
        else:
            runs[-1] += token
    return max(runs, key=len)

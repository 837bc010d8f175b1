"""The language of `Request.constraint` and of the JSON API, into which a back end puts its own: `intel&(a100|h100)`."""

import re
from functools import lru_cache

OTHER_KEYS = "="
"""A node with this feature is checked for `model=x` only if it also has the feature `model=`."""

_TOKEN = re.compile(r"[&,|()\[\]!]|[^&,|()\[\]!]+")


@lru_cache(maxsize=4096)
def satisfies(features: frozenset[str], constraint: str) -> bool:
    """Whether a node with these features can be one of the job's nodes. It is read from left to right."""
    # `[big*1&small*4]` asks for some nodes of each kind.
    in_parts = "*" in constraint and "[" in constraint
    outer: list[tuple[bool, str, bool]] = []
    so_far, operator, negated = True, "&", False
    for token in _TOKEN.findall(constraint.replace(" ", "")):
        if token in "&,|":
            operator = "|" if in_parts and len(outer) == 1 else token
        elif token == "!":
            negated = not negated
        elif token in "([":
            outer.append((so_far, operator, negated))
            so_far, operator, negated = True, "&", False
        else:
            is_unchecked = OTHER_KEYS in features and "=" in token and f"{token.partition('=')[0]}=" not in features
            holds = token.partition("*")[0] in features or is_unchecked
            if token in ")]" and outer:
                holds, (so_far, operator, negated) = so_far, outer.pop()
            so_far = (so_far or holds != negated) if operator == "|" else (so_far and holds != negated)
            negated = False
    return so_far

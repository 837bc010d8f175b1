"""Numbers by key, in two arrays. Unlike a dict, it takes no time to load."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

import numpy as np

from jobcast.core.forecasts import Indices

Key = tuple[object, ...]
"""Keys are the same if they print the same, so 1 is not 1.0."""
MISSING = -1


@dataclass(frozen=True)
class KeyIndex:
    digests: bytes
    numbers: bytes

    @classmethod
    def of(cls, keys: Iterable[Key], numbers: Indices) -> Self:
        digests = _digests(keys)
        order = digests.argsort()
        return cls(digests[order].tobytes(), numbers.astype(np.int64)[order].tobytes())

    def find(self, keys: Sequence[Key]) -> Indices:
        known, wanted = np.frombuffer(self.digests, np.int64), _digests(keys)
        if not len(known):
            return np.full(len(keys), MISSING)
        places = known.searchsorted(wanted) % len(known)
        return np.where(known[places] == wanted, np.frombuffer(self.numbers, np.int64)[places], MISSING)


def _digests(keys: Iterable[Key]) -> Indices:
    return np.frombuffer(b"".join(blake2b(repr(key).encode(), digest_size=8).digest() for key in keys), np.int64)

"""Telling from its name what a column of a plain table holds."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from jobcast.core.errors import UsageError
from jobcast.core.reading import SIZE_UNITS_BYTES
from jobcast.io.parsing.read_report import quoted
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.tables import name_key
from jobcast.io.parsing.value_parsers import UNIT_WORDS

_UNITS = {
    **{word: unit for word, unit in UNIT_WORDS.items() if word not in ("m", "d", "day")},
    **{spelling: unit for unit in SIZE_UNITS_BYTES for spelling in (unit, unit.replace("b", "ib"))},
    "bytes": "b",
}
_NO_UNITS = ("utc", "epoch", "unix", "ts", "timestamp")
_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Vocabulary:
    usual_names: Mapping[str, str]
    """For each field, the names that it goes by, without punctuation, between spaces, the best first."""
    measured: Collection[str]
    """The fields whose column names may end in a unit, as `wait_minutes` and `Memory (GB)` do."""

    def candidates(self, names: Sequence[str], column_map: Mapping[str, str]) -> dict[str, list[str]]:
        """The columns that may hold each field, the best first. A mapped column is the only one."""
        mapped = {self.field(field): name_key(name) for field, name in column_map.items()}
        ranked: dict[str, list[tuple[int, str]]] = {field: [] for field in self.usual_names}
        for name in names:
            key = name_key(name)
            if key in mapped.values():
                meanings = [(field, 0) for field, wanted in mapped.items() if wanted == key and field in ranked]
            else:
                stem = self._meanings.get(_split_unit(name)[0])
                meaning = self._meanings.get(key) or (stem if stem and stem[0] in self.measured else None)
                meanings = [meaning] if meaning and meaning[0] not in mapped else []
            for field, rank in meanings:
                ranked[field].append((rank, name))
        return {field: [name for _, name in sorted(found)] for field, found in ranked.items() if found}

    @cached_property
    def _meanings(self) -> dict[str, tuple[str, int]]:
        return {key: (field, rank) for field, keys in self.usual_names.items() for rank, key in enumerate(keys.split())}

    def columns(self, names: Sequence[str], column_map: Mapping[str, str]) -> dict[str, str]:
        return {field: columns[0] for field, columns in self.candidates(names, column_map).items()}

    def field(self, name: str) -> str:
        """Users may name a field as the converted table does, such as `limit_s` for `limit`."""
        stem = _split_unit(name)[0]
        return next((field for field in self.usual_names if field in (name_key(name), stem)), name)

    def check_options(self, source: Source, names: Sequence[str], other_units: Collection[str] = ()) -> None:
        for field, name in source.options.map.items():
            if self.field(field) not in self.usual_names:
                raise UsageError(f"--map knows no field {field!r} here; use one of {', '.join(self.usual_names)}")
            if name_key(name) not in map(name_key, names):
                raise source.error(f"--map names the column {name!r}, but the table has {listed(names)}")
        for field in source.options.units:
            if self.field(field) not in (*self.measured, *other_units):
                raise UsageError(
                    f"--unit knows no field {field!r} here; use one of {', '.join([*self.measured, *other_units])}"
                )

    def units(self, columns: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
        """The unit of each field that has one in its column's name, or from the user."""
        named = {field: _split_unit(name)[1] for field, name in columns.items() if field in self.measured}
        return {field: unit for field, unit in named.items() if unit} | {
            self.field(k): v.lower() for k, v in given.items()
        }


def listed(names: Sequence[str]) -> str:
    more = ", ..." if len(names) > _NAMES_SHOWN else ""
    return ", ".join(quoted(name) for name in names[:_NAMES_SHOWN]) + more


@lru_cache(maxsize=4096)
def _split_unit(name: str) -> tuple[str, str | None]:
    *words, last = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200])) or [""]
    if words and last.lower() in (*_UNITS, *_NO_UNITS):
        return name_key("".join(words)), _UNITS.get(last.lower())
    return name_key(name), None

"""Slurm's short form for lists of nodes."""

import re
from itertools import product

MOST_HOSTS = 1_000_000


def expand_hosts(text: str) -> list[str]:
    """Read `login,rack[1-2]n[08-10,15]`."""
    hosts: list[str] = []
    for item in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        pieces = re.split(r"\[([^\]]*)\]", item)
        for parts in product(*(_numbers(piece) if index % 2 else [piece] for index, piece in enumerate(pieces))):
            hosts.append("".join(parts))
            if len(hosts) > MOST_HOSTS:
                raise ValueError(text)
    return hosts


def _numbers(ranges: str) -> list[str]:
    numbers = []
    for first, _, last in (part.partition("-") for part in ranges.split(",")):
        if int(last or first) - int(first) > MOST_HOSTS:
            raise ValueError(ranges)
        numbers += [str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1)]
    return numbers

"""Reporting the bad lines of a stream, which may never end."""

from jobcast.core.errors import InputError

_MAX_NAMED = 20


class Faults:
    def __init__(self, source: str, *, strict: bool) -> None:
        self.first: InputError | None = None
        self._source = source
        self._strict = strict
        self._count = 0
        self._remarks: list[str] = []

    def add(self, cause: str, line: int | None = None, *, is_foreign: bool = False) -> None:
        """What someone else sent does not stop a strict reading."""
        fault = InputError(self._source, cause, line)
        if self._strict and not is_foreign:
            raise fault
        self.first = self.first or fault
        self._count += 1
        if self._count <= _MAX_NAMED:
            self._remarks.append(f"left out {fault}")
        elif self._count.bit_count() == 1:
            self._remarks.append(f"left out {self._count:,} so far, the latest being {fault}")

    def take_remarks(self, *, final: bool = False) -> list[str]:
        remarks, self._remarks = self._remarks, []
        if final and self._count > _MAX_NAMED:
            remarks.append(f"left out {self._count:,} bad records of {self._source} in all")
        return remarks

"""What a reader has to tell its user besides the rows."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class LeftOut:
    """Rows that were not used, for one reason."""

    reason: str
    rows: int
    first_places: tuple[str, ...] = ()

    def __str__(self) -> str:
        more = ", ..." if self.rows > len(self.first_places) else ""
        places = f" ({', '.join(self.first_places)}{more})" if self.first_places else ""
        return f"left out {self.rows:,} {'row' if self.rows == 1 else 'rows'}: {self.reason}{places}"


@dataclass
class ReadingNotes:
    left_out: list[LeftOut] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        return [*self.remarks, *map(str, self.left_out)]

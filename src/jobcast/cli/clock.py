"""Times of day as users write and read them, in their own zone."""

import re
from contextlib import suppress
from datetime import datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from jobcast.core.durations import DAY_S, parse_duration_s
from jobcast.core.errors import UsageError

_MAX_AHEAD_S = 3650 * DAY_S


class Clock:
    def __init__(self, timezone: str | None = None) -> None:
        try:
            self._zone: tzinfo | None = None if timezone is None else ZoneInfo(timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise UsageError(f"there is no time zone {timezone!r}; write it like Europe/Paris") from None

    def read(self, text: str, now: float) -> float:
        """Read `17:00` (the next one), `tomorrow 9:00`, `2027-01-31T09:00`, or a duration from now such as `2h`."""
        entered, moment = text.strip(), None
        with suppress(ValueError, OverflowError):
            if clock := re.fullmatch(r"(tomorrow\s+)?(\d\d?):(\d\d)(?::(\d\d))?", entered, re.IGNORECASE):
                time_of_day = time(int(clock[2]), int(clock[3]), int(clock[4] or 0))
                today = datetime.combine(self._local(now).date(), time_of_day, self._zone)
                moment = (today + timedelta(days=bool(clock[1]) or today.timestamp() <= now)).timestamp()
            elif re.match(r"\d{4}-", entered):
                stated = datetime.fromisoformat(entered)
                moment = stated.replace(tzinfo=stated.tzinfo or self._zone).timestamp()
            elif entered[-1:].isalpha():
                moment = now + parse_duration_s(entered)
        if moment is None or moment > now + _MAX_AHEAD_S:
            raise UsageError(f"--by takes a time such as 17:00, 'tomorrow 9:00', 2027-01-31T09:00 or 2h, not {text!r}")
        if moment < now:
            raise UsageError(f"--by {text} is in the past")
        return moment

    def spell(self, moment: float, now: float) -> str:
        """`14:05` today, `Sat 14:05` within the week, and `3 Jan 14:05` beyond, and with the year after 6 months."""
        if abs(moment - now) > _MAX_AHEAD_S:
            return "years away"
        local = self._local(moment)
        days = (local.date() - self._local(now).date()).days
        day = "" if days == 0 else f"{local:%a} " if 0 < days < 7 else f"{local.day} {local:%b} "
        year = f"{local.year} " if abs(days) > 180 else ""
        return f"{day}{year}{local:%H:%M}"

    def _local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, self._zone)

"""Durations as people write and read them."""

import math
import re

from jobcast.core.errors import UsageError

MINUTE_S = 60
HOUR_S = 3600
DAY_S = 86400
WEEK_S = 7 * DAY_S

_UNITS_S = {"s": 1, "m": MINUTE_S, "min": MINUTE_S, "h": HOUR_S, "d": DAY_S, "w": WEEK_S}
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(min|[smhdw])\s*")
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")


def parse_duration_s(text: str) -> float:
    """Read `8w`, `1h30m`, `4:00:00`, `2-00:00:00` or a number of seconds."""
    spelled = text.strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", spelled):
        return float(spelled)
    if clock := _CLOCK.fullmatch(spelled):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return days * DAY_S + hours * HOUR_S + minutes * MINUTE_S + seconds
    if spelled and not _PART.sub("", spelled):
        return sum(float(amount) * _UNITS_S[unit] for amount, unit in _PART.findall(spelled))
    raise UsageError(f"{text!r} is not a duration; write it like 90s, 1h30m, 4:00:00, 2d or 8w")


def round_ticks(last_s: float) -> dict[float, str]:
    """Two to five round durations from zero, for an axis. Their labels share one unit, so none is rounded."""
    units = (("d", DAY_S), ("h", HOUR_S), ("min", MINUTE_S), ("s", 1), ("ms", 0.001))
    unit, unit_s = next((one for one in units if last_s >= 3 * one[1]), units[-1])
    count = max(last_s / unit_s, 1)
    steps = (1, 2, 3, 6, 12, 24) if unit == "h" else (*(n * 10**power for power in range(20) for n in (1, 2, 5)),)
    step = next(step for step in steps if count < 5 * step)
    return {at * unit_s: f"{at:,} {unit}" if at else "0" for at in range(0, int(count) + 1, step)}


def format_duration(seconds: float) -> str:
    """Write a duration in at most two units: `40 s`, `12 min`, `1 h 10`, `3 d 4 h`."""
    if not math.isfinite(seconds):
        return "unlimited" if seconds > 0 else "unknown"
    if 0 < seconds < 9.95:
        return f"{round(seconds, 1):g} s"
    if round(seconds) < 100:
        return f"{round(seconds)} s"
    hours, minutes = divmod(round(seconds / MINUTE_S), 60)
    if hours == 0:
        return f"{minutes} min"
    if hours < 48:
        return f"{hours} h {minutes:02}" if minutes else f"{hours} h"
    days, hours = divmod(round(seconds / HOUR_S), 24)
    return f"{days} d {hours} h" if hours else f"{days} d"


def format_span(seconds: float) -> str:
    """Like `format_duration`, for a run's parts and sums: seconds matter for longer, and many hours stay hours."""
    if seconds < 0:
        return f"-{format_span(-seconds)}"
    if 0 < seconds < 0.05:
        return "under 0.1 s"
    if MINUTE_S <= (whole_s := round(seconds, 0)) < 10 * MINUTE_S:
        return "{:.0f} min {:.0f} s".format(*divmod(whole_s, MINUTE_S)).removesuffix(" 0 s")
    return f"{seconds / HOUR_S:,.0f} h" if whole_s >= 2 * DAY_S - 30 else format_duration(round(seconds, 1))

"""Single values, as programs and people spell them. Each parser raises ValueError for text that it cannot read."""

import math
import re
import unicodedata
from datetime import UTC, datetime, timedelta, timezone

from jobcast.core.reading import SIZE_UNITS_BYTES, TIME_UNITS_S

UNKNOWN_WORDS = frozenset(
    {"", "-", "--", "?", "na", "n/a", "#n/a", "nan", "nat", "null", "(null)", "none", "nil", "unknown", "\\n", "<na>"}
)
_UNLIMITED_WORDS = frozenset({"unlimited", "infinite", "infinity", "inf", "∞"})
_INHERITED_WORDS = frozenset({"partition_limit", "partition limit", "invalid", "not_set"})

UNIT_WORDS = {
    word: unit
    for unit, words in {
        "us": "us μs usec microsecond microseconds",
        "ms": "ms msec millis millisecond milliseconds",
        "s": "s sec secs second seconds",
        "min": "m min mins minute minutes",
        "h": "h hr hrs hour hours",
        "d": "d day days",
    }.items()
    for word in words.split()
}

_CLOCK = re.compile(r"(?:(\d+)(?:-|\+|:(?=\d+:\d+:)|\s*d(?:ays?)?,?\s*))?(\d+):(\d\d?)(?::(\d\d?))?([.,]\d+)?")
_AMOUNT = re.compile(r"(\d+(?:[.,]\d+)?)\s*([a-zμ]+)[\s,]*")
_SIZE = re.compile(r"(.*?\d)\s*(?:([kmgtp])i?b?|b|bytes?)")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_TIME = re.compile(
    r"(?:(?<=\d)t|\b)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s*(?P<half>[ap]m)?"
    r"\s*(?P<zone>z\b|utc|gmt)?\s*(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?\b)?"
)
_NUMERIC_DATE = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?![\d/.-])")
_WEEKDAY = re.compile(r"\b(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b")


class AmbiguousError(Exception):
    """The text has two readings. The message says which option settles it."""


def plain(text: str) -> str:
    """Lower case, without padding, full-width forms or typographic minus signs."""
    if len(text) > 200:
        raise ValueError(text)
    return (text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u2212", "-")).strip().lower()


def parse_number(text: str, decimal_mark: str | None = None) -> float | None:
    spelled = plain(text)
    if spelled in UNKNOWN_WORDS:
        return None
    if spelled in ("true", "false"):
        return float(spelled == "true")
    spelled = re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))", "", spelled.removesuffix("%").rstrip())
    mark = decimal_mark_of(spelled) or decimal_mark
    if mark is None and re.fullmatch(r"[+-]?\d{1,3},\d{3}", spelled):
        raise AmbiguousError("has a comma that may mark thousands or decimals; give --decimal-mark . or ,")
    mark = mark or "."
    thousands = "," if mark == "." else "."
    if thousands in spelled:
        if not re.fullmatch(rf"[+-]?\d{{1,3}}(?:\{thousands}\d{{3}})+(?:\{mark}\d*)?", spelled):
            raise ValueError(text)
        spelled = spelled.replace(thousands, "")
    if "_" in spelled or not math.isfinite(number := float(spelled.replace(mark, "."))):
        raise ValueError(text)
    return number


def decimal_mark_of(text: str) -> str | None:
    """The decimal mark that a number proves its file to use. 1,234 and 1.234 prove nothing."""
    for mark, other in (".,", ",."):
        decimals = rf"(?:\d[\d ]*\{mark}(?:\d\d?|\d{{4,}})|(?:0|\d{{4,}}|\d[\d ]*[ \{other}]\d{{3}})\{mark}\d+)"
        if re.fullmatch(rf"[+-]?(?:{decimals}|\d{{1,3}}(?:\{other}\d{{3}}){{2,}}(?:\{mark}\d+)?)", text):
            return mark
    return None


def parse_duration_s(text: str, unit: str | None = None, decimal_mark: str | None = None) -> float | None:
    """Read `90`, `1:30:00`, `2-00:00:00`, `1h 30m`, `2 days, 1:00:00` or `PT1H30M`.

    `unit` is that of a plain number, and of the last part of `1:30`.
    """
    spelled = plain(text)
    if spelled in _UNLIMITED_WORDS:
        return math.inf
    if spelled in UNKNOWN_WORDS | _INHERITED_WORDS:
        return None
    if clock := _CLOCK.fullmatch(spelled):
        days, first, second, third, fraction = clock.groups()
        fraction_s = float(fraction.replace(",", ".")) if fraction else 0.0
        if third or days:
            return int(days or 0) * 86400 + int(first) * 3600 + int(second) * 60 + int(third or 0) + fraction_s
        if unit not in ("s", "min") and not fraction:
            raise AmbiguousError("may be minutes:seconds or hours:minutes; give --unit {field}=s or {field}=min")
        return (int(first) * 60 + int(second) + fraction_s) * (60 if unit == "min" and not fraction else 1)
    if re.fullmatch(r"p(\d+d)?(t[\d.hms]+)?", spelled):
        spelled = spelled[1:].replace("t", "")
    if spelled and not _AMOUNT.sub("", spelled):
        parts = _AMOUNT.findall(spelled)
        if all(word in UNIT_WORDS for _, word in parts):
            return sum(float(amount.replace(",", ".")) * TIME_UNITS_S[UNIT_WORDS[word]] for amount, word in parts)
    number = parse_number(text, decimal_mark)
    return None if number is None else number * TIME_UNITS_S[unit or "s"]


def parse_size_bytes(text: str, unit: str = "b", decimal_mark: str | None = None) -> float | None:
    """Read `4000`, `4G`, `30gb` or `201.2 MB`. Schedulers count in powers of 1,024."""
    if size := _SIZE.fullmatch(plain(text)):
        number, scale = parse_number(size[1], decimal_mark or "."), 1024.0 ** " kmgtp".index(size[2] or " ")
    else:
        number, scale = parse_number(text, decimal_mark), SIZE_UNITS_BYTES[unit]
    return None if number is None else number * scale


def date_order_of(text: str) -> str | None:
    """The order of day and month that a date proves its file to use."""
    if date := _NUMERIC_DATE.match(text):
        return "dmy" if int(date[1]) > 12 or date[2] == "." else "mdy" if int(date[3]) > 12 else None
    return None


def parse_timestamp(text: str, date_order: str | None = None) -> datetime | None:
    """Read a date and time. The result has a zone only if the text has one."""
    spelled = plain(text)
    if spelled in UNKNOWN_WORDS or spelled.startswith("0000-00-00"):
        return None
    if re.fullmatch(r"\d{8}t?\d{6}z?", spelled):
        return datetime.fromisoformat(f"{spelled[:8]}T{spelled[8:].lstrip('t').upper()}")
    time = _TIME.search(spelled)
    date = f"{spelled[: time.start()]} {spelled[time.end() :]}" if time else spelled
    midnight = datetime(*_parse_date(_WEEKDAY.sub("", date).strip(" ,-_"), date_order))  # noqa: DTZ001
    if not time:
        return midnight
    hour, minute, second = int(time["hour"]), int(time["minute"]), float((time["second"] or "0").replace(",", "."))
    if hour > (12 if time["half"] else 24) or minute > 59 or second >= 61 or midnight.year > 9000:
        raise ValueError(text)
    if time["half"]:
        hour = hour % 12 + 12 * (time["half"] == "pm")
    moment = midnight + timedelta(hours=hour, minutes=minute, seconds=second)
    if time["sign"]:
        offset = timedelta(hours=int(time["hours"]), minutes=int(time["minutes"] or 0))
        return moment.replace(tzinfo=timezone(offset if time["sign"] == "+" else -offset))
    return moment.replace(tzinfo=UTC) if time["zone"] else moment


def _parse_date(text: str, order: str | None) -> tuple[int, int, int]:
    if date := re.fullmatch(r"(\d{4})([/.-])(\d\d?)\2(\d\d?)", text):
        return int(date[1]), int(date[3]), int(date[4])
    if date := _NUMERIC_DATE.fullmatch(text):
        first, second, order = int(date[1]), int(date[3]), order or date_order_of(text)
        if order is None and first != second:
            raise AmbiguousError("may have the day or the month first; give --date-order dmy or mdy")
        return (_year(date[4]), first, second) if order == "mdy" else (_year(date[4]), second, first)
    words = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=\d)(?:st|nd|rd|th)\b", "", text))
    numbers = [word for word in words if word.isdecimal()]
    months = [i for word in words for i, name in enumerate(_MONTHS, 1) if len(word) > 2 and name.startswith(word)]
    if len(words) != 3 or len(numbers) != 2 or not months or max(map(len, numbers)) > 4:
        raise ValueError(text)
    day, year = numbers if len(numbers[0]) <= 2 else numbers[::-1]
    return _year(year), months[0], int(day)


def _year(digits: str) -> int:
    return int(digits) if len(digits) > 2 else int(digits) + (1900 if int(digits) >= 70 else 2000)

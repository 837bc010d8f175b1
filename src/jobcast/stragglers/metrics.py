"""What a metric means, judged by its name: the cause it points to, and what it says before any task has finished."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from jobcast.core.errors import UsageError
from jobcast.core.flags import Cause
from jobcast.io.traces.metric_names import is_known_metric

EARLIER_DURATION = "earlier_duration_s"
WARM_UP = "warm_up_s"
"""Given at a task's start: how much longer than its siblings it may run because its worker is cold."""
PROGRESS = "progress"
"""Sampled: the share of its work that a task has done, from 0 to 1."""
HIGH, LOW, EITHER = 1, -1, 0


class MetricKind(Enum):
    GAUGE = auto()  # A level, such as memory in use. Tasks are compared by its mean.
    TOTAL = auto()  # A size or a count so far. Tasks are compared by its latest value.
    ACCRUING = auto()  # Grows with run time even in a healthy task. Tasks are compared by its rate.


@dataclass(frozen=True)
class Meaning:
    cause: Cause | None = None
    bad: int = EITHER
    kind: MetricKind = MetricKind.GAUGE
    verb: str = ""
    noun: str = ""
    elasticity: float = 0.0
    """The first guess at how run time scales with the metric: 1 is in proportion, -1 in inverse proportion."""
    least: float = 0.0
    """A level below this explains nothing, however far it is from the siblings'."""


SHARE_OF_TIME = "share of time "
_ACRONYMS = {"cpu": "CPU", "gpu": "GPU", "io": "I/O", "gc": "GC", "jvm": "JVM", "rss": "RSS", "mem": "memory"}
_SPENT = r"(time|s|ms|ns|secs?|seconds)"
_TELLING_SHARE = 0.15
"""Of a task's run time. Ten times the usual pause is no cause while it is still a hundredth of the run."""
_INPUT = Meaning(Cause.DATA_SKEW, HIGH, MetricKind.TOTAL, "reads", "input", elasticity=1.0)
_CPU = Meaning(Cause.PROCESSOR, LOW, MetricKind.GAUGE, "gets", "CPU", elasticity=-1.0)
_MEMORY = Meaning(Cause.MEMORY, EITHER, MetricKind.GAUGE, "uses", "memory")
_IO_WAIT = Meaning(Cause.IO, HIGH, MetricKind.GAUGE, "has", "I/O wait")


def _time_spent(cause: Cause, doing: str) -> Meaning:
    return Meaning(cause, HIGH, MetricKind.ACCRUING, "spends", SHARE_OF_TIME + doing, least=_TELLING_SHARE)


# The first match decides. A pattern matches whole words of the name, in lower case and joined by underscores.
_MEANINGS = (
    (r"requested|req|limit|allocated|alloc|cpus|id|index", Meaning()),
    (r"spill(ed|s)?", Meaning(Cause.MEMORY, HIGH, MetricKind.TOTAL, "spills", "amount to disk")),
    (rf"gc_{_SPENT}", _time_spent(Cause.MEMORY, "collecting garbage")),
    (r"gc|swap(ped)?|paging", Meaning(Cause.MEMORY, HIGH)),
    (r"faults?", Meaning(Cause.MEMORY, HIGH, MetricKind.ACCRUING, "has", "rate of page faults")),
    (r"cpi", Meaning(Cause.CACHE, HIGH, MetricKind.GAUGE, "needs", "cycles per instruction")),
    (r"mai", Meaning(Cause.CACHE, HIGH, MetricKind.GAUGE, "makes", "memory accesses per instruction")),
    (r"ipc|cache_hits?", Meaning(Cause.CACHE, LOW)),
    (r"(cache|llc|l2|l3|tlb)_miss(es)?", Meaning(Cause.CACHE, HIGH)),
    (r"ev|evictions?|evicted|preemptions?", Meaning(Cause.SCHEDULING, HIGH, MetricKind.TOTAL, "has", "evictions")),
    (r"fl|failures?|retries|restarts?", Meaning(Cause.SCHEDULING, HIGH, MetricKind.TOTAL, "has", "failures")),
    (rf"deseriali[sz]e_{_SPENT}", _time_spent(Cause.SCHEDULING, "loading its code")),
    (r"queued?|(scheduler|launch)_delay|deseriali[sz]e|locality", Meaning(Cause.SCHEDULING, HIGH, MetricKind.TOTAL)),
    (rf"(io|fetch|disk|read|write)_?(wait_)?{_SPENT}", _time_spent(Cause.IO, "waiting for I/O")),
    (rf"stag(e_in|e_out|ing)_{_SPENT}", replace(_time_spent(Cause.IO, "staging files"), least=_TELLING_SHARE / 3)),
    (r"mio|maxio|(io|fetch|disk)_?(wait|latency)", _IO_WAIT),
    (r"throughput|bandwidth|iops|(read|write|input|bytes|records)_(rate|per_s)", Meaning(Cause.IO, LOW)),
    (r"mdk", Meaning(Cause.DATA_SKEW, HIGH, MetricKind.GAUGE, "uses", "disk space")),
    (r"input_files", replace(_INPUT, noun="number of files", elasticity=0.0)),
    (r"input|shuffle_read|records|rows|(file|data|partition)_size", _INPUT),
    # What missed the page cache, which tells of the machine's state and not of the input's size.
    (r"disk_read_bytes", Meaning(Cause.IO, HIGH, MetricKind.TOTAL, "reads", "amount from disk", least=2**27)),
    (r"rchar|read_bytes|bytes_read|disk_read", replace(_INPUT, elasticity=0.0)),
    (r"steal|throttled|load", Meaning(Cause.PROCESSOR, HIGH)),
    (rf"cpu_{_SPENT}|total_?cpu|utime", replace(_CPU, kind=MetricKind.ACCRUING)),
    (r"[ams]?cpu|maxcpu|mcu", _CPU),
    (r"memory_pressure", Meaning(Cause.MEMORY, HIGH, MetricKind.GAUGE, "has", "memory pressure")),
    (r"worker_memory", Meaning()),  # A whole worker's size says nothing until it nears its limit.
    (r"upc|tpc|page_cache", replace(_MEMORY, noun="page cache")),
    (r"[am]?mem|memory|(max|ave)?rss|vmem|heap|cmu|amu|maxmu", _MEMORY),
)
_PATTERNS = [(re.compile(rf"(^|_)({pattern})(_|$)"), meaning) for pattern, meaning in _MEANINGS]
_DIRECTIONS = {"high": HIGH, "low": LOW}
METRIC_CAUSES = tuple(cause for cause in Cause if cause is not Cause.SLOW_MACHINE)


class Glossary:
    """The built-in meanings, overruled by the user's own."""

    def __init__(self, causes: Mapping[str, str]) -> None:
        self._own = {metric: _parse_meaning(metric, text) for metric, text in causes.items()}

    def __getitem__(self, metric: str) -> Meaning:
        return self._own.get(metric) or _guess_meaning(metric)


def in_words(metric: str) -> tuple[str, str]:
    """Its name for a sentence, and its unit. A name that its user coined stays as they would search for it."""
    if not is_known_metric(metric) and _guess_meaning(metric).cause is None:
        return metric, ""
    words = _snake_case(metric).strip("_").split("_")
    unit = (
        words.pop() if len(words) > 1 and words[-2] != "per" and words[-1] in ("s", "ms", "ns", "bytes", "pct") else ""
    )
    return " ".join(_ACRONYMS.get(word, word) for word in words), unit


def _snake_case(metric: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", metric).lower())


def _guess_meaning(metric: str) -> Meaning:
    words = _snake_case(metric)
    return next((meaning for pattern, meaning in _PATTERNS if pattern.search(words)), Meaning())


def _parse_meaning(metric: str, text: str) -> Meaning:
    name, _, direction = text.strip().lower().partition(":")
    name = re.sub("[ -]", "_", name).replace("/", "")
    if name == "none" and not direction:
        return Meaning()
    if name not in METRIC_CAUSES or direction not in ("", *_DIRECTIONS):
        raise UsageError(
            f"the cause of {metric} must be one of {', '.join(METRIC_CAUSES)} or none, "
            f"perhaps followed by :high or :low, not {text!r}"
        )
    cause, bad = Cause(name), _DIRECTIONS.get(direction, HIGH)
    if cause is Cause.DATA_SKEW:
        return Meaning(cause, bad, MetricKind.TOTAL, elasticity=bad)
    return Meaning(cause, bad, _guess_meaning(metric).kind)

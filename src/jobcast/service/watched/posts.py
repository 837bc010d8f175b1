"""Reading a post of task events, and storing what is new in it."""

import codecs
import json
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from jobcast.core.errors import UsageError
from jobcast.core.task_events import Event, JobSize, TaskSample, TaskStart
from jobcast.core.watched import MAX_JOBS, MAX_LINES
from jobcast.io.events.event_lines import events_of, line_of
from jobcast.io.events.reruns import Reruns
from jobcast.store.watched_jobs import EventLine, StoredJob, WatchedTransaction

MAX_LISTED_LINES = 100
_EARLIER_RUN = "earlier run "
_MAX_TASKS = 2**31 - 1
_BEFORE_ALL = -1e15  # No event is this early.


@dataclass(frozen=True)
class BadLine:
    line: int
    cause: str


@dataclass
class PostedRun:
    """What one post says of one run of a job."""

    lines: list[EventLine] = field(default_factory=list)
    expected: int | None = None
    seen_until: float | None = None
    title: str | None = None
    starts: list[tuple[EventLine, TaskStart]] = field(default_factory=list)


@dataclass
class Post:
    names_run: bool
    jobs: defaultdict[str, list[PostedRun]] = field(default_factory=lambda: defaultdict(lambda: [PostedRun()]))
    """Several runs of a job only where the post names none."""
    reruns: defaultdict[str, Reruns] = field(default_factory=lambda: defaultdict(Reruns))
    bad_lines: list[BadLine] = field(default_factory=list)


def read_post(body: bytes, *, names_run: bool = False) -> Post:
    if body.rstrip().count(b"\n") >= MAX_LINES:
        raise UsageError(f"a post has at most {MAX_LINES:,} lines")
    post = Post(names_run)
    for number, text in enumerate(body.removeprefix(codecs.BOM_UTF8).split(b"\n"), 1):
        try:
            if text.strip():
                _take(post, _decoded(text))
        except ValueError as error:
            post.bad_lines.append(BadLine(number, str(error).encode(errors="replace").decode()))
    if not post.jobs:
        first = post.bad_lines[0] if post.bad_lines else None
        raise UsageError(f"no line can be used; line {first.line}: {first.cause}" if first else "the body is empty")
    if (jobs := sum(map(len, post.jobs.values()))) > MAX_JOBS:
        raise UsageError(f"a post names at most {MAX_JOBS:,} jobs, not {jobs:,}")
    return post


def job_for_run(transaction: WatchedTransaction, job: StoredJob, news: PostedRun, now: float) -> StoredJob:
    """Where the news of a job without a `run` belongs. If it begins a new run, the stored one is set aside."""
    if not (job.events and news.starts):
        return job
    if not (unseen := transaction.unseen(job, news.lines)):
        return job
    for earlier in transaction.earlier_runs(job.job, _EARLIER_RUN):
        if not transaction.unseen(earlier, news.lines):
            return earlier
    if not _begins_run(transaction, job, news, set(unseen)):
        return job
    job.run = f"{_EARLIER_RUN}{job.id[:8]}"
    transaction.save(job, [])
    news.expected = news.expected or job.expected
    return transaction.jobs("", [job.job], now)[0]


def _begins_run(transaction: WatchedTransaction, job: StoredJob, news: PostedRun, unseen: set[EventLine]) -> bool:
    starts, ends = (transaction.count(job, f'{{"event":"{kind}"') for kind in ("start", "end"))
    if news.expected is None and starts > ends:
        return False
    stored = [events_of(json.loads(text))[0] for text in transaction.texts(job, except_opening='{"event":"sample"')]
    reruns = Reruns()
    for event in stored:
        reruns.take(event)
    before = reruns.number
    if news.expected is not None:
        reruns.take(JobSize(job.job, news.expected))
    start = next((start for line, start in news.starts if line in unseen), None)
    return start is not None and reruns.take(start)[-1][0] > before


def store_news(
    transaction: WatchedTransaction, job: StoredJob, news: PostedRun, now: float, most_bytes: int
) -> tuple[int, int]:
    """Gives the number of task events that were stored, and of those that found no room."""
    unseen = transaction.unseen(job, news.lines)
    if job.is_full:
        return 0, len(unseen)
    lines, before = [], (job.seen_until, job.title)
    is_repeat = news.lines and not unseen
    if news.expected not in (None, job.expected) and not is_repeat:
        # A size has no time of its own. It counts from where the job stood, and the number sets it apart from a repeat.
        job.expected, times = news.expected, [time for time in (job.latest, job.seen_until) if time is not None]
        text = _text({"event": "job", "job": job.job, "tasks": job.expected, "number": job.events})
        lines.append(EventLine(min(times, default=_BEFORE_ALL), text))
    room_bytes, stored = most_bytes - job.size_bytes - sum(line.size_bytes for line in lines), 0
    for line in sorted(unseen, key=lambda line: line.time):
        if (room_bytes := room_bytes - line.size_bytes) < 0:
            break
        lines.append(line)
        job.latest, stored = _later(job.latest, line.time), stored + 1
    job.is_full, job.title = room_bytes < 0, news.title or job.title
    if not job.is_full:  # Or else the ends that found no room would look like tasks that hang.
        job.seen_until = _later(job.seen_until, news.seen_until)
    if lines or job.is_full or before != (job.seen_until, job.title):
        job.heard_at = now
        transaction.save(job, lines)
    return stored, len(unseen) - stored


def _decoded(text: bytes) -> object:
    try:
        return json.loads(text.decode())
    except UnicodeDecodeError:
        raise ValueError("not UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error.msg.removesuffix(' at').lower()} at column {error.colno}") from None
    except (RecursionError, ValueError):
        raise ValueError("its JSON is nested too deeply, or has too long a number") from None


def _take(post: Post, record: object) -> None:
    if isinstance(record, dict) and record.get("event") == "clock":
        _take_clock(post, record)
        return
    for event in events_of(record):
        if isinstance(event, JobSize) and event.tasks > _MAX_TASKS:
            raise ValueError(f"tasks must be at most {_MAX_TASKS:,}")
        runs = post.jobs[event.job]
        for number, each in [(1, event)] if post.names_run else post.reruns[event.job].take(event):
            runs += [PostedRun()] * (number > len(runs))
            news = runs[number - 1]
            if isinstance(each, JobSize):
                news.expected = each.tasks
                continue
            news.lines.append(line := EventLine(each.time, _text(_as_stored(each))))
            if isinstance(each, TaskStart):
                news.starts.append((line, each))


def _take_clock(post: Post, record: Mapping[str, object]) -> None:
    """It is read as a start, so that its names and its time pass the same checks as any event's."""
    title = record.get("title")
    (start,) = events_of({"event": "start", "job": record.get("job"), "task": "-", "time": record.get("time")})
    assert isinstance(start, TaskStart)
    try:
        title = None if title in (None, "") else events_of({"event": "job", "job": title, "tasks": 0})[0].job
    except ValueError as error:
        raise ValueError(str(error).replace("job", "title", 1)) from None
    news = post.jobs[start.job][-1]
    news.seen_until, news.title = _later(news.seen_until, start.time), title or news.title


def _as_stored(event: Event) -> dict[str, object]:
    """Metrics that are no numbers are kept, so that the monitor counts them and the job's page says so."""
    line = line_of(event)
    if isinstance(event, TaskStart | TaskSample) and event.metrics:
        metrics = event.metrics.items()
        line["metrics"] = {name: one if one is not None and math.isfinite(one) else "nan" for name, one in metrics}
    return line


def _text(line: Mapping[str, object]) -> str:
    return json.dumps(line, separators=(",", ":"), sort_keys=True)


def _later(one: float | None, other: float | None) -> float | None:
    return max((time for time in (one, other) if time is not None), default=None)

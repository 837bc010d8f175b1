"""What each of Karnak's documents says. Old clients depend on the tags, their order and the form of each number."""

import math
from collections.abc import Sequence
from datetime import datetime, timezone
from urllib.parse import quote
from zoneinfo import ZoneInfo

import numpy as np
from markupsafe import Markup

from jobcast.core.durations import MINUTE_S
from jobcast.core.forecasts import LEVELS, Distributions
from jobcast.core.replies import JobForecast, WaitingJobs
from jobcast.core.statuses import Counts, JobMeans, QueueStatus, SystemStatus
from jobcast.core.text import counted
from jobcast.karnak.formats import TEXT, Document, TextTable, Tree, hms
from jobcast.karnak.questions import Question
from jobcast.service.web.limits import LATEST_TIME
from jobcast.service.web.rendering import instant, time_element
from jobcast.waits.answers.groups import RANKS_NOTE, cut_into_groups
from jobcast.waits.answers.offers import QueueOffer

ALL_JOBS = "all_jobs"
WAIT_TIME = "waittime"

_HMS = "\n(hours:minutes:seconds)"
_COUNTS = ("Running Jobs", "Waiting Jobs", "Used Processors")
_WINDOWS = ("last hour", "last four hours", "last day", "last week")
_EVEN_LEVELS = (np.arange(200) + 0.5) / 200


def plus_or_minus_s(remaining: Distributions, percent: int) -> float:
    """The least distance around the median that holds the outcome with this chance. Karnak's intervals are even."""
    outcomes_s = np.interp(_EVEN_LEVELS, LEVELS, remaining.quantiles_s[0])
    return float(np.sort(np.abs(outcomes_s - remaining.median()[0]))[2 * percent - 1])


def error(complaint: str) -> Document:
    return Document("Error", "Error", {TEXT: complaint}, [complaint], {"Error": complaint})


def names(systems: Sequence[SystemStatus]) -> Document:
    known = [system.name for system in systems]
    lines = ["Systems with predictions:", *(f"    {name}" for name in known)]
    return Document("Systems", "Systems", {"System": [{"Name": name} for name in known]}, lines, {"Systems": known})


def _path(system: str, *rest: str) -> str:
    return "/".join(quote(name, safe="") for name in ("system", system, *rest))


def _minutes(seconds: float | None) -> float:
    return round((seconds or 0) / MINUTE_S, 2) + 0.0


def _in_minutes(seconds: float | None) -> Tree:
    return {"@units": "minutes", TEXT: _minutes(seconds)}


def _summary(system: SystemStatus, counts: Counts | None) -> Tree:
    """A quiet feed gives unknown counts, and the time at which it was last heard."""
    tree: dict[str, object] = {"@time": None if system.as_of is None else instant(system.as_of)}
    if counts and not system.stale:
        tree |= {"NumRunningJobs": counts.running, "NumWaitingJobs": counts.waiting, "UsedProcessors": counts.used_cpus}
    return tree


def _count_cells(system: SystemStatus, counts: Counts | None) -> list[str]:
    if counts is None or system.stale:
        return ["unknown"] * len(_COUNTS)
    return [str(counts.running), str(counts.waiting), str(counts.used_cpus)]


def all_systems(systems: Sequence[SystemStatus]) -> Document:
    tree = {"System": [{"Name": one.name, "JobSummary": _summary(one, one.counts)} for one in systems]}
    rows = [[one.name, *_count_cells(one, one.counts)] for one in systems]
    table = TextTable(
        "System Status", ["System Name", *_COUNTS], rows, [_path(one.name, "status.html") for one in systems]
    )
    return Document(table.caption, "Systems", tree, [table], systems=systems)


def one_system(system: SystemStatus, queues: Sequence[QueueStatus]) -> Document:
    counted = [*((queue.name or ALL_JOBS, queue.counts) for queue in queues), (ALL_JOBS, system.counts)]
    summaries = [{"Name": name, "JobSummary": _summary(system, counts)} for name, counts in counted]
    rows = [[name, *_count_cells(system, counts)] for name, counts in counted]
    links = [_path(system.name, "queue", name, "summary.html") for name, _ in counted]
    table = TextTable(f"Queue Status for {system.name}", ["Queue Name", *_COUNTS], rows, links, has_total=True)
    return Document(table.caption, "System", {"Name": system.name, "Queue": summaries}, [table], systems=[system])


def one_queue(system: SystemStatus, queue: QueueStatus, *, is_page: bool) -> Document:
    def means(jobs: JobMeans, last_tag: str) -> Tree:
        sizes = {"NumJobs": jobs.jobs, "MeanProcessors": round(jobs.cpus)}
        return {**sizes, "MeanRequestedRunTime": hms(jobs.limit_s), last_tag: hms(jobs.duration_s)}

    def table(caption: str, last_heading: str, windows: list[JobMeans]) -> TextTable:
        headings = ["When", "Number of Jobs", "Mean Processors", f"Mean Requested Wall Time{_HMS}", last_heading + _HMS]
        # Karnak gives the means of no jobs as zero, which reads as no wait.
        cells = [
            map(str, means(jobs, "").values()) if jobs.jobs or not is_page else ["0", "-", "-", "-"] for jobs in windows
        ]
        return TextTable(caption, headings, [[when, *row] for when, row in zip(_WINDOWS, cells, strict=True)])

    statistics = [
        {
            "@start": instant(window.since),
            "@end": instant(window.until),
            "Started": means(window.started, "MeanWaitTime"),
            "Completed": means(window.completed, "MeanRunTime"),
        }
        for window in queue.job_statistics
    ]
    name = queue.name or ALL_JOBS
    tree = {"Name": name, "JobSummary": _summary(system, queue.counts), "JobStatistics": statistics}
    title = f"{name} on {system.name}"
    tables = [
        TextTable("Status", _COUNTS, [_count_cells(system, queue.counts)]),
        table("Started Jobs", "Mean Wait Time", [window.started for window in queue.job_statistics]),
        table("Completed Jobs", "Mean Wall Time", [window.completed for window in queue.job_statistics]),
    ]
    return Document(title, "System", {"Name": system.name, "Queue": tree}, [title, "", *tables], systems=[system])


class Predictions:
    """The documents that tell times of day, of one kind: `waittime` or `starttime`.

    Text keeps Karnak's zone and columns, which scripts may read. A page has the reader's zone, and tells more.
    """

    def __init__(self, kind: str, now: float, zone_name: str, *, second_generation: bool, is_page: bool) -> None:
        local = datetime.fromtimestamp(now, ZoneInfo(zone_name))
        # A column has one heading, so all its times keep today's offset.
        self._zone = timezone(local.utcoffset())  # type: ignore[arg-type]
        self._zone_name = "" if is_page else f"({local.tzname()})"
        self._is_page, self._sentence = is_page, (Markup if is_page else str)
        self._kind, self._now, self._second_generation = kind, now, second_generation
        self._is_wait = kind == WAIT_TIME
        self._heading = f"Predicted Wait Time{_HMS}" if self._is_wait else f"Predicted Start Time\n{self._zone_name}"
        self._job_headings = [f"Submit Time\n{self._zone_name}", "Processors", f"Requested Wall Time{_HMS}"]

    def waiting(self, system: SystemStatus, page: WaitingJobs) -> Document:
        jobs = [self._job_tree(job) | {"RequestedWallTime": _in_minutes(job.limit_s)} for job in page.jobs]
        tree = {"Name": system.name, "WaitingJobs": {"@time": instant(system.as_of or self._now), "Job": jobs}}
        generation = f"v2/{self._kind}/" if self._second_generation else ""
        links = [
            generation + _path(system.name, "job", job.job, "prediction", f"{self._kind}.html") for job in page.jobs
        ]
        rows = [[job.job, *self._job_cells(job)] for job in page.jobs]
        table = TextTable(f"Waiting Jobs on {system.name}", ["Job Identifier", *self._job_headings], rows, links)
        total = system.counts.waiting if system.counts else page.total  # Some may be private.
        cut = [f"These are {len(rows)} of the {total} waiting jobs."] * (len(rows) < total)
        return Document(table.caption, "System", tree, [table, *cut, *self._staleness(system)])

    def queued(self, system: SystemStatus, job: JobForecast, wait: Distributions | None, percent: int) -> Document:
        tree = {"@time": instant(self._now), "System": job.system, "Queue": job.queue or "", **self._job_tree(job)}
        remarks = self._staleness(system)
        if job.started is not None:
            tree |= {"WaitTime": _in_minutes(0)} if self._is_wait else {"StartTime": instant(job.started)}
            cells = ["0" if self._is_wait else self._clock(job.started), "±0"]
        elif wait is None:
            remarks = remarks or [f"There is no prediction: {job.why or f'the job is {job.state}'}."]
            tree["Error"] = remarks[0]
            cells = ["unknown", "±unknown"]
        else:
            prediction, cell = self._prediction(self._now + wait.median()[0])
            spread_s = plus_or_minus_s(wait, percent)
            interval = {"@units": "minutes", "@confidence": percent, TEXT: math.ceil(spread_s / MINUTE_S)}
            tree |= {**prediction, "ConfidenceInterval": interval}
            cells = [cell, f"±{hms(spread_s)}"]
        headings = [*self._job_headings, self._heading, f"{percent}% Confidence{_HMS}"]
        table = TextTable(f"Job {job.job} on {job.system}", headings, [[*self._job_cells(job), *cells]])
        return Document(table.caption, "QueuePrediction", tree, [table, *remarks])

    def hypothetical(self, question: Question, offers: Sequence[QueueOffer]) -> Document:
        content, table = (self._grouped if question.groups else self._raw)(question, offers)
        tree = {
            "@time": instant(self._now),
            "Processors": question.processors,
            "RequestedWallTime": _in_minutes(question.limit_s),
            "Confidence": question.confidence,
            "SubmitTime": instant(self._now),
        }
        hours, minutes = divmod(question.limit_s // MINUTE_S, 60)
        limit = [
            counted(count, unit) for count, unit in ((hours, "hour"), (minutes, "minute")) if count or not self._is_page
        ]
        cores = counted(question.processors, "processing core").replace(",", "")
        opening = [
            self._sentence("Prediction for a job submitted at {} {}").format(self._clock(self._now), self._zone_name),
            f"that will use {cores} for {' and '.join(limit) or 'under a minute'}.",
        ]
        if self._is_page:
            opening = [Markup(" ").join(opening), *[RANKS_NOTE] * bool(question.groups)]
        failures = [_failure(one) for one in offers if one.start is None and (self._second_generation or self._is_page)]
        return Document(table.caption, "QueuePredictions", {**tree, **content}, [*opening, "", table, *failures])

    def _raw(self, question: Question, offers: Sequence[QueueOffer]) -> tuple[Tree, TextTable]:
        locations, rows = [], []
        for offer in offers:
            content: Tree = {"Error": offer.unavailable}
            cells = ["N/A", "N/A"]
            if offer.start is not None:
                prediction, cell = self._prediction(self._now + offer.start.median()[0])
                spread_s = plus_or_minus_s(offer.start, question.confidence)
                content, cells = {**prediction, "Confidence": _in_minutes(spread_s)}, [cell, hms(spread_s)]
            locations.append({"@system": offer.system, "@queue": offer.queue, **content})
            rows.append([offer.system, offer.queue or "", *cells])
        headings = ["System", "Queue", self._heading, f"{question.confidence}% Confidence{_HMS}"]
        return {"Location": locations}, TextTable(
            f"{'Wait' if self._is_wait else 'Start'} Time Predictions", headings, rows
        )

    def _grouped(self, question: Question, offers: Sequence[QueueOffer]) -> tuple[Tree, TextTable]:
        # By number, since two groups may share a label. Locations that failed are in the last.
        waits_s = [float(offer.start.median()[0]) for offer in offers if offer.start]
        numbers = cut_into_groups(waits_s, [str(number) for number in range(len(question.groups))])
        numbers += [str(len(question.groups) - 1)] * (len(offers) - len(numbers))
        groups, rows = [], []
        for number, label in enumerate(question.groups):
            members = [offer for offer, its in zip(offers, numbers, strict=True) if its == str(number)]
            served = [{"@system": one.system, "@queue": one.queue} for one in members if one.start is not None]
            failed = [_failure(one) for one in members if one.start is None]
            groups.append({"@Label": label, "Member": served or None, "Error": failed or None})
            for one in members:
                time = self._prediction(self._now + one.start.median()[0])[1] if one.start else "N/A"
                rows.append([label if one.start else "N/A", one.system, one.queue or "", *[time] * self._is_page])
        caption = "predicted wait time" if self._is_wait else "Predicted start time"
        caption = caption.capitalize() if self._is_page else caption
        return {"Group": groups}, TextTable(
            caption, ["Group", "System", "Queue", *[self._heading] * self._is_page], rows
        )

    def _prediction(self, start: float) -> tuple[Tree, str]:
        start = max(float(start), self._now)
        if self._is_wait:
            return {"WaitTime": _in_minutes(start - self._now)}, hms(start - self._now)
        return {"StartTime": instant(start)}, self._clock(start)

    def _job_tree(self, job: JobForecast) -> dict[str, object]:
        sizes = {"Processors": round(job.cpus or 0), "RequestedWallTime": _minutes(job.limit_s)}
        return {"Identifier": job.job, "SubmitTime": instant(job.submit), **sizes}

    def _job_cells(self, job: JobForecast) -> list[str]:
        return [self._clock(job.submit), str(round(job.cpus or 0)), hms(job.limit_s or 0)]

    def _clock(self, moment: float) -> str:
        if self._is_page:
            return time_element(moment)
        return f"{datetime.fromtimestamp(min(max(moment, 0), LATEST_TIME), self._zone):%m/%d %H:%M:%S}"

    def _staleness(self, system: SystemStatus) -> list[str]:
        if not system.stale or system.as_of is None:
            return []
        since = self._clock(system.as_of) + f" {self._zone_name}".rstrip()
        return [self._sentence("Nothing has been heard from {} since {}.").format(system.name, since)]


def _failure(offer: QueueOffer) -> str:
    return f"{offer.queue}@{offer.system}: {offer.unavailable}"

"""Slurm's reason codes and dependencies, as typed blockers and in plain words."""

import re

import polars as pl

from jobcast.core.cluster import QUEUE_SCHEMA, Blocker, Dependency, DependencyKind
from jobcast.core.durations import MINUTE_S
from jobcast.core.jobs import JobState

_DEPENDS = "it depends on other jobs"
_WORDS: dict[Blocker, dict[str, str]] = {
    Blocker.QUEUED: {
        "None|WaitingForScheduling": "Slurm has not looked at it yet",
        "Priority": "jobs with a higher priority are ahead of it",
        "Resources": "it is next in line, and waits for running jobs to end",
        "JobArrayTaskLimit": "as many tasks of its array are running as its throttle allows",
        "Licenses": "it waits for a software licence, which the forecast does not allow for",
        "Reservation": "it waits for its reservation to begin or to have room",
        "ReqNodeNotAvail.*(maintenance|reserved).*": "it would run into maintenance or a reservation",
        "ReqNodeNotAvail.*|NodeDown|NodeDrain": "a node that it needs is busy, reserved or down",
        "Nodes required for job are.*": "its nodes are down, drained, or kept for a partition of higher priority",
        "Cleaning": "it was requeued, and its last run is being cleaned up",
        "Prolog": "its nodes are being prepared",
        "BurstBuffer(Resources|StageIn)": "it waits for its burst buffer",
        "(Association|QOS)(Job|Resource|Time)Limit|AccountingPolicy": "its account or QOS is at one of its limits",
    },
    Blocker.BEGIN_TIME: {"BeginTime": "its begin time has not come"},
    Blocker.DEPENDENCY: {"Dependency": _DEPENDS},
    Blocker.HELD: {
        "JobHeldUser": "its owner holds it; `scontrol release` lets it go",
        "JobHeldAdmin": "an administrator holds it",
        "JobHoldMaxRequeue": "it is held after too many requeues",
        "ReservationDeleted": "it is held because its reservation was deleted",
        ".*requeue.*held.*|SpecialExit|JobLaunchFailure": "it was requeued and held; `scontrol release` lets it go",
    },
    Blocker.STALLED: {
        "PartitionDown|PartitionInactive": "its partition is down",
        "QOSUsageThreshold": "its account has used more than its QOS allows",
        "FrontEndDown": "the cluster's front end is down",
    },
    Blocker.NODE_COUNT: {"PartitionNodeLimit": "its partition does not allow or have that number of nodes"},
    Blocker.NEVER: {
        "DependencyNeverSatisfied": "a job that it depends on did not end the way it needs",
        "PartitionTimeLimit": "it asks for more time than its partition allows",
        "PartitionConfig": "it asks for more than its partition has",
        "BadConstraints": "no nodes match what it asks for",
        "MaxMemPerLimit": "it asks for more memory than its partition allows",
        "InvalidAccount": "its account is not valid",
        "InvalidQOS": "its QOS is not valid",
        "AccountNotAllowed": "its partition does not take its account",
        "QOSNotAllowed": "its partition does not take its QOS",
        "DeadLine": "it cannot end before its deadline",
    },
}
_LIMIT = re.compile(r"(?P<setter>QOS|Assoc|)(?P<kind>Max|Grp|Min)(?P<rest>\w+)", re.IGNORECASE)
_RESOURCES = {"cpu": "CPUs", "node": "nodes", "mem": "memory", "gres": "GPUs", "wall": "time", "jobs": "running jobs"}
_DEPENDENCY = re.compile(
    r"(?P<kind>[a-z]+)(?::(?P<job>\d+(?:_\d+)?)(?:_\*)?(?:\+(?P<minutes>\d+))?)?(\(unfulfilled\))?"
)
_DEPENDENCY_KINDS = {
    "after": DependencyKind.START,
    "afterany": DependencyKind.END,
    "afterok": DependencyKind.SUCCESS,
    "aftercorr": DependencyKind.SAME_TASK,
    "singleton": DependencyKind.NAMESAKES,
}


def with_blockers(queue: pl.DataFrame) -> pl.DataFrame:
    """Fill in a queue's typed columns from its ids, `reason` and `dependency`."""
    reason, dependency, blocker = pl.col("reason").fill_null("None"), pl.col("dependency"), pl.col("blocker")
    said = {code: _explain(code) for code in queue.select(reason.unique()).to_series()}
    places = {text: place for place, text in enumerate(queue["dependency"].drop_nulls().unique())}
    parsed = pl.Series([_parse_dependencies(text) for text in places], dtype=QUEUE_SCHEMA["dependencies"])
    is_pending = pl.col("state") == JobState.PENDING.value
    queue = queue.with_columns(
        pl.when(is_pending)
        .then(reason.replace_strict({code: pair[at] for code, pair in said.items()}, return_dtype=pl.String))
        .alias(name)
        for at, name in enumerate(("blocker", "explanation"))
    ).with_columns(
        task=pl.col("job").str.extract(r"_(\d+)$").cast(pl.Float64),
        dependencies=pl.lit(parsed).gather(dependency.replace_strict(places, default=None, return_dtype=pl.Int64)),
        any_dependency=dependency.str.contains("?", literal=True),
    )
    # The reason lags behind the facts, and a job that was just submitted has none. With several partitions, it is
    # that of whichever Slurm tried last.
    lags = blocker.is_in([Blocker.QUEUED, Blocker.BEGIN_TIME])
    is_held = (pl.col("priority") == 0) & (
        lags | (blocker != Blocker.DEPENDENCY) & pl.col("partitions").str.contains(",")
    )
    depends = dependency.is_not_null() & (lags | (blocker == Blocker.DEPENDENCY))
    return queue.with_columns(
        blocker=pl.when(is_held)
        .then(pl.lit(Blocker.HELD.value))
        .when(depends)
        .then(pl.lit(Blocker.DEPENDENCY.value))
        .otherwise(blocker),
        explanation=pl.when(is_held & lags)
        .then(pl.lit("it is held"))
        .when(depends)
        .then(f"{_DEPENDS}: " + dependency.str.replace_all("(unfulfilled)", "", literal=True))
        .otherwise("explanation"),
    )


def _parse_dependencies(text: str) -> list[Dependency]:
    return [
        Dependency(
            kind=_DEPENDENCY_KINDS.get(found["kind"], DependencyKind.OTHER),
            job=found["job"],
            delay_s=float(found["minutes"] or 0) * MINUTE_S,
        )
        if (found := _DEPENDENCY.fullmatch(part))
        else Dependency(kind=DependencyKind.OTHER, job=None, delay_s=0)
        for part in re.split("[,?]", text)
    ]


def _explain(reason: str) -> tuple[Blocker, str | None]:
    reason = reason.strip()
    for blocker, sentences in _WORDS.items():
        for pattern, words in sentences.items():
            if re.fullmatch(pattern, reason, re.IGNORECASE):
                return blocker, words
    if limit := _LIMIT.fullmatch(reason):
        return _explain_limit(*(part.lower() for part in limit.groups()))
    return Blocker.QUEUED, None


def _explain_limit(setter: str, kind: str, rest: str) -> tuple[Blocker, str]:
    """Slurm has over a hundred of these, such as `QOSMaxCpuPerUserLimit` and `AssocGrpGRESMinutes`."""
    whose = "its account" if setter == "assoc" else "its QOS"
    resource = next((words for prefix, words in _RESOURCES.items() if rest.startswith(prefix)), "resources")
    if kind == "min":
        return Blocker.NEVER, f"it asks for too little for {whose}, which sets a minimum of {resource}"
    if "perjob" in rest or "pernode" in rest:
        amount = f"{resource} for longer" if "minutes" in rest else resource
        return Blocker.NEVER, f"it asks for more {amount} than {whose} allows one job"
    if kind == "grp" and "runmin" not in rest and ("minutes" in rest or resource == "time"):
        return Blocker.STALLED, f"{whose} has too little of its budget left"
    if "peruser" in rest or (setter, kind) == ("assoc", "max"):
        return Blocker.QUEUED, f"its owner is at the limit on {resource} that {whose} sets for one user"
    if "peraccount" in rest:
        return Blocker.QUEUED, f"its account is at the limit on {resource} that its QOS sets"
    return Blocker.QUEUED, f"{whose} is at its limit on {resource} in use at once"

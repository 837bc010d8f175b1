"""Turning what a job asks for into numbers, and into the groups of jobs that are like it."""

import math
import re
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from jobcast.core.requests import Request
from jobcast.waits.cluster.fit import Placement
from jobcast.waits.queue.records import NO_GROUP, REQUEST, SYSTEM_GROUP, Records

GroupNumber = Callable[[int, str], int]
"""The number of a grouping's group, by its key."""
_DIGITS = re.compile(r"\d+")


class JobRequest(NamedTuple):
    """The columns of the job table that the models see."""

    queue: str | None = None
    user: str | None = None
    account: str | None = None
    qos: str | None = None
    name: str | None = None
    gpu_type: str | None = None
    cpus: float | None = None
    nodes: float | None = None
    gpus: float | None = None
    memory_mb: float | None = None
    limit_s: float | None = None

    @classmethod
    def placed(cls, request: Request, job: Placement) -> Self:
        names = job.partition, request.user, job.account, job.qos, request.name, request.gpu_type
        return cls(*names, job.cpus, job.nodes, job.gpus, job.memory_mb, job.limit_s)

    @classmethod
    def unplaced(cls, request: Request, queue: str | None) -> Self:
        """Without a cluster's defaults, what it leaves open stays unknown."""
        cpus = request.cpus or request.nodes * (request.tasks_per_node or 1) * request.cpus_per_task
        gpus = request.gpus or request.gpus_per_node * request.nodes
        shares = (
            (request.memory_per_node_mb, request.nodes),
            (request.memory_per_cpu_mb, cpus),
            (request.memory_per_gpu_mb, gpus),
        )
        memory_mb = next((each_mb * count for each_mb, count in shares if each_mb), None)
        names = queue, request.user, request.account, request.qos, request.name, request.gpu_type
        return cls(*names, cpus, request.nodes, gpus, memory_mb, request.limit_s)

    def record(self, group_number: GroupNumber) -> tuple[Any, ...]:
        """The fields of a `REQUEST`."""
        queue, user, account = self.queue, self.user, self.account
        cpus, gpus = float(max(self.cpus or self.nodes or 1, 1)), float(self.gpus or 0)
        limit_s = float(self.limit_s) if self.limit_s and 0 < self.limit_s < math.inf else math.nan
        hardware = (queue, self.gpu_type, gpus > 0)
        shape = (*hardware, self.qos, cpus, gpus, limit_s)
        size = (*hardware, round(math.log2(cpus) / 1.5), limit_s > 0 and round(math.log2(limit_s) / 2))
        keys = (  # By grouping, from the queue on.
            (queue,),
            user and (user,),
            account and (account,),
            size,
            shape,
            (user, *shape),
            account and (account, queue),
            hardware,
            self.name and (user, _DIGITS.sub("", self.name)),
        )
        groups = (group_number(at, f"{at}{key}") if key else NO_GROUP for at, key in enumerate(keys, start=1))
        memory_mb = math.nan if self.memory_mb is None else self.memory_mb
        amounts = cpus, gpus, 1, max(self.nodes or cpus, 1)
        return amounts, memory_mb, limit_s, _code(queue), _code(self.qos), (SYSTEM_GROUP, *groups)


def requests_of(jobs: pl.DataFrame, group_number: GroupNumber) -> Records:
    """Python runs once for each distinct request."""
    asked = jobs.select(JobRequest._fields).with_columns(pl.col("name").str.replace_all(r"\d+", "0"))
    distinct = asked.unique(maintain_order=True)
    records = np.array([JobRequest(*row).record(group_number) for row in distinct.iter_rows()], REQUEST)
    places = asked.join(distinct.with_row_index(), on=asked.columns, nulls_equal=True, maintain_order="left")["index"]
    found: Records = records.take(places.to_numpy())
    return found


def _code(name: str | None) -> float:
    return 0.0 if name is None else float(zlib.crc32(name.encode(errors="replace")) % 2**20)

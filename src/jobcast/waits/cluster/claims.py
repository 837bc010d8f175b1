"""A cluster and its jobs as pools, claims and closures.

Python runs once for each distinct kind of job. The jobs themselves are only ever joined to the result, in columns.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import polars as pl

from jobcast.core.constraints import CLAIM_SCHEMA, CLOSURE_SCHEMA, POOL_SCHEMA, Constraints
from jobcast.core.reasons import resource_name
from jobcast.core.requests import Request
from jobcast.waits.cluster.fit import Placement
from jobcast.waits.cluster.hardware_pools import HardwarePool, HardwarePools, Need
from jobcast.waits.cluster.hidden import IS_STAND_IN
from jobcast.waits.cluster.index import ClusterIndex
from jobcast.waits.cluster.review import IS_PENDING, IS_RUNNING
from jobcast.waits.cluster.room import is_preemptible

_RESOURCES = ("jobs", "cpus", "nodes", "memory_mb", "gpus")
_NEED = ("queue", "constraint", "wants_gpus", "gpu_type", "wants_shards")
_NEEDS_KEPT = 1024

_Draw = tuple[str, str]
"""A pool, and the resource whose amount a job claims of it."""


class Claims:
    """All the pools, since one more job may make any of them bind, and the claims of the queue and of such a job.

    Nodes get a pool by each type of GPU and each feature. A hypothetical job whose constraint joins features in a way
    that no pending job's does claims only the pools that hold all its nodes.
    """

    def __init__(self, index: ClusterIndex, queue: pl.DataFrame) -> None:
        """`queue` is the reviewed queue."""
        self._index, self._cluster = index, index.cluster
        self._pools: dict[Hashable, tuple[str, float, bool]] = {}
        self._names: Counter[str] = Counter()
        self._closures: list[tuple[str, float, float, float]] = []
        self._reservations = {reservation.name: reservation for reservation in self._cluster.reservations}
        jobs = queue.filter(IS_RUNNING | (IS_PENDING & ~pl.col("held"))).with_columns(
            pl.coalesce("allocated_cpus", "cpus", 1).alias("cpus"),
            pl.col("nodes").fill_null(1),
            pl.col("gpus", "shards", "memory_mb").fill_null(0),
            jobs=pl.lit(1.0),
            wants_gpus=pl.sum_horizontal("gpus", "shards") > 0,
            wants_shards=pl.col("shards").fill_null(0) > 0,
            reserved=pl.col("reservation").is_in(list(self._reservations)).fill_null(False),
        )
        needs = jobs.filter(IS_PENDING | pl.col("wants_shards")).select(_NEED).unique(maintain_order=True)
        self._hardware = HardwarePools(index, (*map(Need._make, needs.iter_rows()), *_plain_needs(index)))
        self._largest_node_cpus = max((group.hardware.cpus for group in index.groups), default=1)
        self._draws_of_need = lru_cache(_NEEDS_KEPT)(self._for_need)
        self.constraints = _within_sizes(self._constraints(self._as_granted(jobs, needs)), _pending(queue))

    def _constraints(self, jobs: pl.DataFrame) -> Constraints:
        shared_gpus = (pl.col("shards") * pl.col("gpus_per_shard")).fill_null(0)
        unreserved = jobs.filter(~pl.col("reserved")).with_columns(pl.col("gpus") + shared_gpus)
        claims = pl.concat(
            [
                _claims(self._by_group(unreserved.filter(IS_RUNNING)), ("group", *_NEED[2:4]), self._on_group),
                _claims(unreserved.filter(IS_PENDING), _NEED, self._for_need),
                _claims(jobs.filter("reserved"), ("reservation",), self._in_reservation),
                _claims(jobs, ("queue", "user", "account", "qos", "gpu_type"), self._quotas),
                _claims(jobs.drop_nulls("throttle"), ("array", "throttle"), self._throttle),
            ]
        )
        for name in self._reservations:
            self._in_reservation(name)
        self._close_reserved_nodes()
        return Constraints(
            pl.DataFrame(list(self._pools.values()), schema=POOL_SCHEMA, orient="row"),
            claims.group_by("job", "pool", maintain_order=True).sum(),
            pl.DataFrame(self._closures, schema=CLOSURE_SCHEMA, orient="row"),
            jobs.filter(is_preemptible(self._index) | IS_STAND_IN)["job"],
            self._cluster.hides_jobs,
        )

    def of(self, request: Request, job: Placement) -> dict[str, float]:
        """What `constraints` would give this job if it were pending."""
        shards = job.nodes * request.shards_per_node
        need = Need(job.partition, request.constraint, job.gpus + shards > 0, request.gpu_type, shards > 0)
        nodes, (node_cpus, core_cpus, gpus_per_shard) = job.nodes, self._grains(need)
        cpus = core_cpus * (job.cpus if request.whole_cores else math.ceil(job.cpus / core_cpus))
        if request.exclusive or self._cluster.partitions[job.partition].whole_nodes:
            cpus = max(cpus, nodes * node_cpus)
        elif nodes <= 1:
            nodes = cpus / self._largest_node_cpus
        amounts = dict(zip(_RESOURCES, (1, cpus, nodes, job.memory_mb or 0, job.gpus), strict=True))
        name = request.reservation or self._cluster.partitions[job.partition].reservation or ""
        draws = self._in_reservation(name) if name in self._reservations else self._draws_of_need(*need)
        claims: dict[str, float] = defaultdict(float)
        for pool, resource in draws:
            claims[pool] += amounts[resource.partition(":")[0]] + shards * gpus_per_shard * resource.startswith("gpus")
        for pool, resource in self._quotas(job.partition, request.user, job.account, job.qos, need.gpu_type):
            claims[pool] += amounts[resource.partition(":")[0]]
        return claims

    def most_at_once(self, request: Request, job: Placement) -> float:
        """Of such jobs, if no other ran."""
        claims, sizes = self.of(request, job), {name: size for name, size, _ in self._pools.values()}
        return max(min((sizes[pool] // amount for pool, amount in claims.items() if amount), default=math.inf), 1)

    def _grains(self, need: Need) -> tuple[float, float, float]:
        """The CPUs of the smallest node and of the smallest core, and the smallest part of a GPU that a shard is."""
        kinds = [group.hardware for group in self._hardware.groups_for(need)]
        shares = [one.gpus_of(None) / one.shards for one in kinds if one.shards]
        node_cpus, core_cpus = [one.cpus for one in kinds], [one.cpus_per_core for one in kinds]
        return min(node_cpus, default=0), min(core_cpus, default=1), min(shares, default=0)

    def _as_granted(self, jobs: pl.DataFrame, needs: pl.DataFrame) -> pl.DataFrame:
        """A pending job will get whole cores, or whole nodes if it will not share. A small job is part of a node."""
        grains = dict.fromkeys(("node_cpus", "core_cpus", "gpus_per_shard"), pl.Float64)
        needs = needs.hstack(pl.DataFrame([self._grains(Need(*need)) for need in needs.rows()], grains, orient="row"))

        def rule(name: str) -> pl.Expr:
            values = {queue: float(getattr(one, name) or 0) for queue, one in self._cluster.partitions.items()}
            return pl.col("queue").replace_strict(values, default=None, return_dtype=pl.Float64)

        whole = pl.col("exclusive").fill_null(False) | (rule("whole_nodes") > 0).fill_null(False)
        cpus, nodes, gpus, core_cpus = map(pl.col, ("cpus", "nodes", "gpus", "core_cpus"))
        for_memory = pl.when(gpus == 0).then((pl.col("memory_mb") / rule("most_memory_per_cpu_mb")).ceil())
        needed = pl.max_horizontal(cpus, for_memory, pl.when(cpus <= nodes).then(gpus * rule("default_cpus_per_gpu")))
        cores = pl.when("whole_cores").then(needed).otherwise((needed / core_cpus).ceil())
        granted = pl.max_horizontal(cores * core_cpus, pl.when(whole).then(nodes * pl.col("node_cpus")))
        return jobs.join(needs, on=_NEED, how="left", nulls_equal=True, maintain_order="left").with_columns(
            cpus=pl.when(IS_PENDING).then(granted).otherwise(cpus),
            nodes=pl.when(whole | (nodes > 1)).then(nodes).otherwise(cpus / self._largest_node_cpus),
        )

    def _by_group(self, running: pl.DataFrame) -> pl.DataFrame:
        """Split running jobs over the groups of their nodes. A job on a draining node frees nothing."""
        places = [(node.name, index) for index, group in enumerate(self._index.groups) for node in group.up]
        shares = (
            running.select("job", "hosts", share=1 / pl.col("hosts").list.len())
            .explode("hosts")
            .join(pl.DataFrame(places, schema={"hosts": pl.String, "group": pl.Int64}, orient="row"), on="hosts")
            .group_by("job", "group")
            .agg(pl.col("share").sum())
            .sort("job", "group")
        )
        parts = running.join(shares, on="job", maintain_order="left_right")
        return parts.with_columns(pl.col(_RESOURCES) * pl.col("share"))

    def _on_group(self, group: int, wants_gpus: bool, gpu_type: str | None) -> Iterable[_Draw]:
        pools = self._hardware.claimed_by(frozenset([self._index.groups[group]]), wants_gpus, gpu_type)
        return [(self._hardware_pool(pool), pool.resource) for pool in pools]

    def _for_need(self, *fields: Any) -> Iterable[_Draw]:
        need = Need(*fields)
        pools = self._hardware.claimed_by(self._hardware.groups_for(need), need.wants_gpus, need.gpu_type)
        return [(self._hardware_pool(pool), pool.resource) for pool in pools]

    def _in_reservation(self, name: str) -> Iterable[_Draw]:
        reservation = self._reservations[name]
        size = reservation.cpus or self._cpus_on(reservation.hosts)
        is_new = reservation not in self._pools
        pool = self._pool(reservation, "CPUs in a reservation", size, policy=False)
        if is_new and reservation.start > self._cluster.now:
            self._closures.append((pool, self._cluster.now, reservation.start, size))
        return [(pool, "cpus")]

    def _quotas(
        self, queue: str, user: str | None, account: str | None, qos: str | None, gpu_type: str | None
    ) -> Iterable[_Draw]:
        if queue not in self._cluster.partitions:
            return
        for quota in self._index.rules(self._cluster.partitions[queue], user, account, qos).quotas:
            if quota.resource in (*_RESOURCES, f"gpus:{gpu_type}"):
                name = f"{resource_name(quota.resource)} that {quota.setter} allows {quota.scope}"
                yield self._pool((quota.holder, quota.resource), name, quota.amount, policy=True), quota.resource

    def _throttle(self, array: str, throttle: float) -> Iterable[_Draw]:
        return [(self._pool(array, f"tasks that array {array} may run at once", throttle, policy=True), "jobs")]

    def _close_reserved_nodes(self) -> None:
        for reservation in self._cluster.reservations:
            if reservation.end > self._cluster.now and (cpus := self._cpus_on(reservation.hosts)):
                span = max(reservation.start, self._cluster.now), reservation.end
                for pool in self._hardware:
                    if amount := pool.closed_by(reservation, min((reservation.cpus or cpus) / cpus, 1)):
                        self._closures.append((self._hardware_pool(pool), *span, amount))

    def _cpus_on(self, hosts: frozenset[str]) -> float:
        return sum(node.hardware.cpus for node in self._cluster.nodes if node.name in hosts)

    def _hardware_pool(self, pool: HardwarePool) -> str:
        return self._pool(pool, pool.name, pool.size, policy=False)

    def _pool(self, key: Hashable, name: str, size: float, *, policy: bool) -> str:
        """Pools that would share a name are numbered, not named after their user: the names may reach a public page."""
        if key not in self._pools:
            self._names[name] += 1
            self._pools[key] = (name if self._names[name] == 1 else f"{name} (#{self._names[name]})", size, policy)
        return self._pools[key][0]


def _claims(jobs: pl.DataFrame, keys: Sequence[str], draws: Callable[..., Iterable[_Draw]]) -> pl.DataFrame:
    """Call `draws` once for each distinct value of the keys, and give every job the claims for its own."""
    kinds = jobs.select(keys).unique(maintain_order=True)
    rows = [(*kind, pool, resource.partition(":")[0]) for kind in kinds.iter_rows() for pool, resource in draws(*kind)]
    table = pl.DataFrame(rows, schema={**kinds.schema, "pool": pl.String, "resource": pl.String}, orient="row")
    amount = pl.coalesce(pl.when(pl.col("resource") == resource).then(resource) for resource in _RESOURCES)
    joined = jobs.select("job", *keys, *_RESOURCES).join(table, on=keys, nulls_equal=True, maintain_order="left_right")
    return joined.select("job", "pool", amount=amount).filter(pl.col("amount") > 0).cast(CLAIM_SCHEMA)


def _pending(queue: pl.DataFrame) -> pl.Expr:
    return pl.col("job").is_in(queue.filter(IS_PENDING, ~pl.col("held"))["job"].implode())


def _plain_needs(index: ClusterIndex) -> Iterable[Need]:
    needs = (
        Need._make((partition, feature, *gpus))
        for group in index.groups
        for partition in sorted(group.partitions & index.cluster.partitions.keys())
        for feature in (None, *sorted(group.hardware.features))
        for gpus in (
            (False, None, False),
            *[(True, None, True)] * bool(group.hardware.shards),
            *((True, one, False) for name, _ in group.hardware.gpus for one in (None, name)),
        )
    )
    return dict.fromkeys(needs)


def _within_sizes(constraints: Constraints, is_pending: pl.Expr) -> Constraints:
    """Jobs that really cannot fit are held by now, so an excess here is an artefact of totals, such as whole nodes."""
    amount = pl.when(is_pending).then(pl.min_horizontal("amount", "size")).otherwise("amount")
    claims = constraints.claims.join(constraints.pools, on="pool", maintain_order="left")
    return replace(constraints, claims=claims.select("job", "pool", amount=amount))

"""What the JSON API takes."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from jobcast.core.requests import MAX_CHUNKS, Chunk, Request
from jobcast.service.web.limits import LATEST_TIME, MAX_CPUS, MAX_GROUPS, MAX_LIMIT_S, MAX_NAME_LENGTH

PERSONAL_FIELDS = frozenset({"account", "qos", "reservation", "name"})
"""These name people and projects, or would let a stranger find out which exist."""

_MAX_PARTS = 128  # Slurm's own limit.

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f]+$")]
_Count = Annotated[float, Field(ge=1, le=MAX_CPUS)]
_Amount = Annotated[float, Field(ge=0, le=MAX_CPUS)]
_Megabytes = Annotated[float, Field(ge=0, le=10**12)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class ForecastQuestion(_Body):
    confidence: float = Field(
        default=0.9, ge=0.01, le=0.99, description="The chance that the interval holds the outcome."
    )
    by: float | None = Field(
        default=None,
        ge=0,
        le=LATEST_TIME,
        description="Also give the chance of each start and finish by this time, in epoch seconds.",
    )


class ChunkShape(_Body):
    count: _Count = 1
    cpus: _Amount | None = None
    memory_mb: _Megabytes | None = None
    gpus: _Amount = 0
    constraint: Name | None = None


class _Resources(_Body):
    cpus: _Count | None = Field(default=None, description="In all.")
    cpus_per_task: _Count = 1
    tasks_per_node: _Count | None = None
    nodes: _Count = Field(default=1, description="At least.")
    most_nodes: _Count | None = None
    gpus: _Amount = Field(default=0, description="In all.")
    gpus_per_node: _Amount = 0
    gpu_type: Name | None = None
    memory_per_node_mb: _Megabytes | None = None
    memory_per_cpu_mb: _Megabytes | None = None
    memory_per_gpu_mb: _Megabytes | None = None
    limit_s: float | None = Field(default=None, ge=1, le=MAX_LIMIT_S)
    shards_per_node: _Amount = 0
    chunks: list[ChunkShape] = Field(default=[], max_length=MAX_CHUNKS, description="As in PBS, in place of the sizes.")
    arrangement: Literal["free", "scatter", "pack"] = "free"
    exclusive: bool = False
    whole_cores: bool = False
    constraint: Name | None = None
    reservation: Name | None = None
    qos: Name | None = None
    account: Name | None = None
    name: Name | None = None

    def as_request(self, user: str | None) -> Request:
        stated = {name: value for name, value in vars(self).items() if user or name not in PERSONAL_FIELDS}
        stated["chunks"] = tuple(Chunk(**vars(chunk)) for chunk in self.chunks)
        stated["other_parts"] = tuple(part.as_request(user) for part in stated.get("other_parts", ()))
        stated["partitions"] = tuple(stated.get("partitions", ()))
        return Request(**stated, user=user)


class PartShape(_Resources):
    """A further part of a heterogeneous job."""

    partitions: list[Name] = Field(default=[], max_length=_MAX_PARTS, description="The default one, if there are none.")


class JobShape(_Resources):
    """What a job asks for, as with sbatch. The queue's defaults fill in the rest."""

    array_tasks: int = Field(default=1, ge=1, le=MAX_CPUS)
    last_task_index: int = Field(default=0, ge=0)
    throttle: int | None = Field(default=None, ge=1, le=MAX_CPUS, description="How many tasks may run at once.")
    other_parts: list[PartShape] = Field(default=[], max_length=_MAX_PARTS)

    def is_personal(self) -> bool:
        return any(getattr(self, field) for field in PERSONAL_FIELDS)


class JobName(_Body):
    system: Name
    job: Name


class Place(_Body):
    system: Name
    queue: Name | None = Field(default=None, description="All of the system's queues, if it is left out.")


class QueuedQuestion(ForecastQuestion):
    jobs: list[JobName]


class HypotheticalQuestion(ForecastQuestion):
    job: JobShape = JobShape()
    format: Literal["raw", "group", "labels", "colour"] = "raw"
    groups: int | None = Field(default=None, ge=1, le=MAX_GROUPS, description="For `group`. Three by default.")
    labels: list[Name] = Field(default=[], max_length=MAX_GROUPS, description="For `labels`, fastest first.")
    locations: list[Place] = Field(default=[], description="Every queue of every system, if there are none.")
    queues: list[Name] = Field(default=[], max_length=MAX_GROUPS, description="Only these, of each whole system.")
    personal: bool = Field(default=False, description="Apply your own limits and give advice. It needs an identity.")


class WouldQuestion(ForecastQuestion):
    job: JobShape = JobShape()
    partitions: list[Name] = []
    groups: list[Name] = Field(default=[], max_length=MAX_GROUPS, description="Their names, fastest first.")


class WaitQuestion(ForecastQuestion):
    jobs: list[Name] = Field(default=[], description="Jobs or whole arrays. With none, all your pending jobs.")
    finishes: bool = False

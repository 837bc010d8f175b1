"""What a job asks for, before a partition's defaults fill in the rest."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

MAX_CHUNKS = 100  # Of different kinds, in one request.


@dataclass(frozen=True)
class Chunk:
    """Resources that must come from one node, `count` times over. None leaves an amount to the partition's default."""

    count: float = 1
    cpus: float | None = None
    memory_mb: float | None = None
    gpus: float = 0
    constraint: str | None = None


@dataclass(frozen=True)
class Request:
    """What a job asks of the scheduler."""

    cpus: float | None = None  # In all. By default, one task on each node.
    cpus_per_task: float = 1  # A task does not span nodes.
    tasks_per_node: float | None = None
    nodes: float = 1
    most_nodes: float | None = None
    gpus: float = 0  # In all.
    gpus_per_node: float = 0
    gpu_type: str | None = None
    shards_per_node: float = 0  # Parts of a shared GPU.
    memory_per_node_mb: float | None = None  # Zero asks for all of it.
    memory_per_cpu_mb: float | None = None
    memory_per_gpu_mb: float | None = None
    limit_s: float | None = None
    chunks: tuple[Chunk, ...] = ()  # If there are any, they take the place of the CPUs, nodes, GPUs and memory above.
    arrangement: Literal["free", "scatter", "pack"] = "free"  # Of the chunks: anywhere, one to a node, or all on one.
    exclusive: bool = False
    whole_cores: bool = False  # Each of its CPUs takes a core to itself.
    partitions: tuple[str, ...] = ()
    constraint: str | None = None  # On the nodes' features, such as `intel&(a100|h100)`.
    reservation: str | None = None
    qos: str | None = None  # Or several, joined by commas, of which any will do.
    account: str | None = None
    name: str | None = None
    user: str | None = None
    groups: frozenset[str] | None = None  # The user's Unix groups, where they are known.
    array_tasks: int = 1  # Each of them asks for all of the above.
    last_task_index: int = 0
    throttle: int | None = None  # How many of them may run at once.
    other_parts: "tuple[Request, ...]" = ()  # Of a heterogeneous job. They all start together.


class ParsedRequest(NamedTuple):
    request: Request
    remarks: tuple[str, ...] = ()  # On what the script asks for and the forecast leaves out.
    cluster: str | None = None  # If it is meant for another than this host's.
    keeps_partitions: bool = False  # Those that the script names are the only ones to forecast.

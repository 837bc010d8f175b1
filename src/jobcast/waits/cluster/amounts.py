"""Resources in words."""

_NAMES = {"jobs": "running jobs", "cpus": "CPUs", "nodes": "nodes", "memory_mb": "memory", "gpus": "GPUs"}


def resource_name(resource: str) -> str:
    kind, _, gpu_type = resource.partition(":")
    return f"{gpu_type} {_NAMES[kind]}".lstrip()


def spell(amount: float, resource: str) -> str:
    """`1 node`, `4 a100 GPUs`, `15.6 GB of memory`."""
    if resource == "memory_mb":
        return f"{round(amount / 1024, 1):,g} GB of memory" if amount >= 1024 else f"{amount:,.0f} MB of memory"
    name = resource_name(resource)
    return f"{amount:,.0f} {name.removesuffix('s') if amount == 1 else name}"

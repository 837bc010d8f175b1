"""How long work reports its progress, without knowing who listens."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the name of the step, the units done, and the units in all."""


def silent(step: str, done: int, total: int) -> None:
    """Report to nobody."""

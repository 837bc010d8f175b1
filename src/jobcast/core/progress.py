"""How long work reports its progress, without knowing who listens."""

from collections.abc import Callable
from contextvars import ContextVar

Progress = Callable[[str, int, int], None]
"""Called with the name of the step, the units done, and the units in all."""


def silent(step: str, done: int, total: int) -> None:
    """Report to nobody."""


COMPILER_PROGRESS: ContextVar[Progress] = ContextVar("compiler progress", default=silent)
"""Any step may be the first to need a compiled loop, and would seem to hang while it is compiled."""

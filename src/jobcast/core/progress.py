"""How long work reports its progress, without knowing who listens."""

import logging
from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the name of the step, the units done, and the units in all."""


def silent(step: str, done: int, total: int) -> None:
    """Report to nobody."""


COMPILER_LOG = logging.getLogger("jobcast.compiler")
"""Any step may be the first to need a compiled loop, and would seem to hang. This says so, and is then disabled."""

"""`jobcast compile`."""

import os

from jobcast.cli.terminal import progress_bars, show
from jobcast.core.errors import JobcastError
from jobcast.core.progress import COMPILER_LOG


def compile_() -> None:
    """Compile jobcast's loops into the installation, so that none of its users has to.

    Run it as the owner of the installation, after each install or upgrade. The code runs on any processor of this
    architecture.
    """
    os.environ.update(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR="")
    os.umask(0o022)
    COMPILER_LOG.disabled = True
    from jobcast.runtime.compiled import SITE_FOLDER, has_room

    if not has_room(SITE_FOLDER):
        raise JobcastError(f"cannot write {SITE_FOLDER}; run this as the owner of the installation, with room there")
    from jobcast.synthetic.warm_up import run_every_kernel

    with progress_bars() as progress:
        run_every_kernel(progress)
    show(f"Compiled into {SITE_FOLDER}")

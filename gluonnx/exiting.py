"""The end of a process: whether it is a failure, and telling an MPI launcher if so."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress


def ending_in_error() -> bool:
    """For exit handlers: whether an uncaught exception ends this program or worker process."""
    if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        return True
    error = sys.exception()
    return bool(error.code) if isinstance(error, SystemExit) else error is not None


def report_failure_before_mpi() -> None:
    """MPICH's launcher stops a job only for a worker that has greeted it, as MPI's start does.

    Without the greeting, the other workers would wait for this one for ever.
    """
    if ending_in_error() and "mpi4py.MPI" not in sys.modules:
        with suppress(KeyError, ValueError, OSError):
            if stat.S_ISSOCK(os.fstat(launcher := int(os.environ["PMI_FD"])).st_mode):
                os.write(launcher, b"cmd=init pmi_version=1 pmi_subversion=1\n")

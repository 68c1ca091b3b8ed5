"""Start jobs with the `mpiexec` of this virtual environment."""

import os
import subprocess
import sys
from pathlib import Path

MPIEXEC = Path(sys.executable).with_name("mpiexec")
OPEN_MPI = MPIEXEC.with_name("ompi_info").exists()
# Open MPI refuses root without these, and a container may have no other user.
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"} if os.geteuid() == 0 else {}


def launch(ranks, *arguments, runner=("-m", "braze", "run"), binding="none", **variables):
    """Run a script, with no `mpiexec` if `ranks` is None. A job that hangs is ended, and fails the test."""
    placement = ["--oversubscribe", "--bind-to", binding] if OPEN_MPI else []
    launcher = [] if ranks is None else [MPIEXEC, *placement, "-n", str(ranks)]
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [*launcher, sys.executable, *runner, *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        command, env=environment | AS_ROOT | variables, encoding="utf-8", **pipes
    ) as process:
        try:
            output = process.communicate(timeout=400)
        finally:
            process.terminate()
    return subprocess.CompletedProcess(command, process.returncode, *output)


def succeeding(*arguments, **options):
    result = launch(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result

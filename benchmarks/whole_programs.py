"""Time the scripts in `programs/` whole, each in a fresh process, from the end of `import torch`."""

import functools
import math
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.worker import WorkerError

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))
TIMED = """
import runpy, sys, time
import torch
torch.optim.SGD([torch.zeros(1)], 1)  # PyTorch imports much more for its first optimizer.
began = time.perf_counter()
runpy.run_path(sys.argv[1], run_name="__main__")
print(time.perf_counter() - began)
"""
NUMBER = re.compile(r"-?\d+(?:\.(\d+))?")


def _run(program: Path, launcher: list[str], folder: str) -> tuple[float, str]:
    """Return the seconds that a program took, and what it printed."""
    Path(folder, "timed.py").write_text(TIMED)
    command = [sys.executable, *launcher, "timed.py", str(program)]
    environment = os.environ | {"BRAZE_CACHE_DIR": f"{folder}/cache"}
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=environment)
    if done.returncode:
        raise WorkerError(done.stderr.rstrip() or f"the process died with exit code {done.returncode}")
    output, _, seconds = done.stdout.strip().rpartition("\n")
    return float(seconds), output


@functools.cache
def _on_eager(program: Path) -> tuple[float, str]:
    with TemporaryDirectory() as folder:
        return _run(program, [], folder)


def agrees(got: str, wanted: str) -> bool:
    """Whether two outputs differ by no more than a unit in the last printed place of a decimal."""
    return NUMBER.sub("", got) == NUMBER.sub("", wanted) and all(
        math.isclose(
            float(mine[0]), float(theirs[0]), abs_tol=1.01 * 0.1 ** len(theirs[1]) if theirs[1] else 0
        )
        for mine, theirs in zip(NUMBER.finditer(got), NUMBER.finditer(wanted), strict=True)
    )


def seconds(program: Path, library: str, device: str) -> list[float]:
    """With an empty disk cache, then with what that run left. Both must print what eager prints."""
    taken, wanted = _on_eager(program)
    if library == "eager":
        return [taken, taken]
    with TemporaryDirectory() as folder:
        runs = [_run(program, ["-m", "braze", "run"], folder) for _ in range(2)]
    for _, output in runs:
        if not agrees(output, wanted):
            raise WorkerError(f"wrong result: it printed {output!r}, but eager prints {wanted!r}")
    return [taken for taken, _ in runs]

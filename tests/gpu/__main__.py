"""Run the tests and benchmarks that need a GPU, from a plain checkout: nothing is installed or fetched."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Those that the GPU's targets are about. With all of them, torch.compile alone would overrun the limit.
BENCHMARKS = "^fused/.*8192|^matmul/bfloat16|^attention/.*bfloat16|^training/(cnn|gpt 4 layers batch)"
TESTS_SHARE = 0.45


def link_package(folder):
    """Lay the checkout out as the package `braze`, as pyproject.toml would."""
    (package := folder / "braze").mkdir()
    for source in [*(ROOT / "frontend").iterdir(), *(ROOT / name for name in ("ir", "backends", "runtime"))]:
        (package / source.name).symlink_to(source)


def run(arguments, environment, seconds):
    """Return what went wrong, if anything."""
    print("$ python", *arguments, flush=True)
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True) as process:
        try:
            return process.wait(seconds) and f"exit status {process.returncode}"
        except subprocess.TimeoutExpired:
            return f"stopped after {seconds:.0f} s"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # Its workers would keep their GPU memory.


def pytest_arguments(pattern, processes):
    files = ["tests/gpu/test_device.py", *(["tests/test_operators.py"] if find_spec("torch") else [])]
    workers = ["-n", str(processes)] if find_spec("xdist") else []
    return ["-m", "pytest", "-q", "--tb=short", "-k", pattern, *workers, *files]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
    parser.add_argument("--only", choices=["tests", "benchmarks"])
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="which tests, as for pytest")
    cores = min(len(os.sched_getaffinity(0)), 12)
    parser.add_argument("--workers", type=int, default=cores, help="processes for the tests (%(default)s)")
    parser.add_argument("--benchmarks", default=BENCHMARKS, metavar="FILTER", help="%(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the benchmarks' figures here")
    parser.add_argument("--seconds", type=int, default=570, help="the limit for everything (%(default)s)")
    options = parser.parse_args()
    deadline, faults = time.monotonic() + options.seconds, {}
    with tempfile.TemporaryDirectory() as folder:
        link_package(Path(folder))
        search = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        environment = {"BRAZE_CACHE_DIR": f"{folder}/cache", **os.environ}
        environment |= {"PYTHONPATH": search, "BRAZE_TEST_DEVICE": "cuda"}
        # Without a GPU the tests would all be skipped, and so pass.
        probe = "import braze; print(braze.cuda.get_device_name(), (braze.ones(2).cuda() + 1).tolist())"
        if fault := run(["-c", probe], environment, options.seconds):
            return f"cannot run a kernel on a GPU: {fault}"
        if options.only != "benchmarks":
            seconds = (deadline - time.monotonic()) * (1 if options.only else TESTS_SHARE)
            faults["tests"] = run(pytest_arguments(options.k, options.workers), environment, seconds)
        if options.only != "tests":
            arguments = ["-m", "benchmarks", options.benchmarks, "--device", "cuda", "--seconds", "0.5"]
            arguments += ["--peers", "eager,compile" if find_spec("torch") else "none"]
            arguments += ["--json", str(options.json.resolve())] if options.json else []
            faults["benchmarks"] = run(arguments, environment, deadline - time.monotonic())
    for name, fault in faults.items():
        print(f"{name}: {fault or 'passed'}")
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())

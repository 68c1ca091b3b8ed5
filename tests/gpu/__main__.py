"""Run the tests and benchmarks that need a GPU, from a plain checkout: nothing is installed or fetched.

Each stage has a share of the time, passes on what it leaves, and runs whatever became of the last.
"""

import argparse
import contextlib
import os
import shutil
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
SHARES = {"tests": 7, "programs": 3, "sanitizer": 2, "kernels": 3, "benchmarks": 5}
GRACE_SECONDS = 5


def link_package(folder):
    """Lay the checkout out as the package `braze`, as pyproject.toml would."""
    (package := folder / "braze").mkdir()
    for source in [*(ROOT / "frontend").iterdir(), *(ROOT / name for name in ("ir", "backends", "runtime"))]:
        (package / source.name).symlink_to(source)


def run(command, environment, seconds, log):
    """Return what went wrong, if anything."""
    print("$", *command, flush=True)
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
        ) as process,
    ):
        try:
            return process.wait(max(seconds - GRACE_SECONDS, 1)) and f"exit status {process.returncode}"
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # On which pytest reports the failures so far.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            return f"stopped after {seconds:.0f} s"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # Its workers would keep their GPU memory.


def commands(options):
    """Map each stage to its command, or to None if it cannot run here."""
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-rfE", "-p", "no:cacheprovider"]
    spread = [
        *pytest,
        "-k",
        options.k,
        *(["-n", str(options.workers), "--max-worker-restart", "100"] if find_spec("xdist") else []),
    ]
    sanitizer, torch = shutil.which("compute-sanitizer"), bool(find_spec("torch"))
    figures = [
        "--json",
        str(options.folder / "benchmarks.json"),
        "--peers",
        "eager,compile" if torch else "none",
    ]
    kernels = "tests/gpu/test_device.py::test_kernels_match_the_cpu"
    return {
        "tests": [*spread, "tests/gpu/test_device.py", *["tests/test_operators.py"] * torch],
        "programs": [*spread, "tests/gpu/test_whole_programs.py"],
        "sanitizer": sanitizer and [sanitizer, "--error-exitcode", "1", *pytest, kernels],
        "kernels": [sys.executable, "-m", "tests.gpu.kernel_table"],
        "benchmarks": [
            *(sys.executable, "-m", "benchmarks", options.benchmarks),
            *("--device", "cuda", "--seconds", "0.5", *figures),
        ],
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
    parser.add_argument("--only", choices=SHARES, nargs="+", default=list(SHARES))
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="which tests, as for pytest")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--workers", type=int, default=cores, help="processes for the tests (%(default)s)")
    parser.add_argument("--benchmarks", default=BENCHMARKS, metavar="FILTER", help="%(default)s")
    parser.add_argument(
        "--folder", type=Path, default=Path("build/gpu"), help="for the results (%(default)s)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the benchmarks' figures here")
    parser.add_argument("--seconds", type=int, default=570, help="the limit for everything (%(default)s)")
    options = parser.parse_args()
    results = options.folder = options.folder.resolve()
    results.mkdir(parents=True, exist_ok=True)
    deadline, faults = time.monotonic() + options.seconds, {}
    with tempfile.TemporaryDirectory() as folder:
        link_package(Path(folder))
        search = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        environment = {"BRAZE_CACHE_DIR": f"{folder}/cache", **os.environ}
        environment |= {"PYTHONPATH": search, "BRAZE_TEST_DEVICE": "cuda", "PYTHONUNBUFFERED": "1"}
        # Without a GPU the tests would all be skipped, and so pass.
        probe = "import braze; print(braze.cuda.get_device_name(), (braze.ones(2).cuda() + 1).tolist())"
        if fault := run([sys.executable, "-c", probe], environment, options.seconds, results / "device.txt"):
            return f"{(results / 'device.txt').read_text()}cannot run a kernel on a GPU: {fault}"
        stages = {name: command for name, command in commands(options).items() if name in options.only}
        waiting = {name: SHARES[name] for name, command in stages.items() if command}
        for name in list(waiting):
            seconds = (deadline - time.monotonic()) * waiting[name] / sum(waiting.values())
            faults[name] = run(stages[name], environment, seconds, results / f"{name}.txt")
            del waiting[name]
    logs = {name: (results / f"{name}.txt").read_text().splitlines() or [""] for name in faults}
    failures = [line for lines in logs.values() for line in lines if line.startswith(("FAILED", "ERROR"))]
    (results / "failures.txt").write_text("".join(f"{line}\n" for line in failures))
    if options.json and (results / "benchmarks.json").exists():
        shutil.copy(results / "benchmarks.json", options.json)
    summary = [
        f"{name}: {faults[name] or 'passed'}; {logs[name][-1]}"
        if name in faults
        else f"{name}: not installed"
        for name in stages
    ]
    (results / "summary.txt").write_text("\n".join([*summary, ""]))
    print(*failures[:20], *summary, f"The rest is in {results}.", sep="\n")
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())

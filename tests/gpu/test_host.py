"""The host side of the CUDA runtime, with no GPU and no PyTorch.

A process can hold only one driver, so whatever needs the stand-in runs in a child.
"""

import ctypes.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run_python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)


def test_against_the_stand_in(tmp_path):
    # The first file installs the stand-in, which the second then takes for a GPU.
    files = ["tests/gpu/stand_in_checks.py", "tests/gpu/test_device.py"]
    result = run_python("-m", "pytest", "-q", "--tb=short", *files, BRAZE_CACHE_DIR=str(tmp_path))
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout + result.stderr


STAND_IN = "from tests.gpu import stand_in_driver as s; driver = s.Driver({}).install()"
MISSING = {
    "triton": ("import sys; sys.modules['triton'] = None", "pip install '.[cuda]'"),
    "bindings": ("import sys; sys.modules['cuda'] = None", "pip install '.[cuda]'"),
    "driver": ("", "no NVIDIA driver"),
    "recent driver": (STAND_IN.format("version=11080"), "supports CUDA 11.8"),
    "driver for the assembler": (
        STAND_IN.format("version=12080")
        + "\ns.compiler.get_ptxas = lambda _: type('', (), {'version': '13.4'})",
        "Triton's assembler needs 13",
    ),
    "recent gpu": (STAND_IN.format("") + "; s.ATTRIBUTES[75] = 7", "compute capability 7.0"),
    "gpu": (STAND_IN.format("gpus=0"), "found no GPU"),
}


@pytest.mark.parametrize("what", MISSING)
def test_says_what_is_missing(what):
    if what == "driver" and ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a driver")
    setup, advice = MISSING[what]
    asking = "print(braze.cuda.is_available(), braze.cuda.device_count())"
    result = run_python("-W", "always", "-c", f"{setup}\nimport braze\n{asking}\nbraze.ones(2).cuda()")
    complaint = result.stderr.splitlines()[-1]
    assert (
        result.stdout == "False 0\n"
        and complaint.startswith(("RuntimeError", "braze"))
        and advice in complaint
    )
    warnings = [line for line in result.stderr.splitlines() if "UserWarning: CUDA is not available" in line]
    assert [advice in line for line in warnings] == [True] * (
        what not in ("triton", "bindings", "driver", "gpu")
    )


def test_triton_leaves_nothing_in_the_home_folder_and_needs_none(tmp_path):
    script = (
        "import braze; print(braze.debug.dump(braze.ones(9).realize() * 2, stage='asm', backend='triton'))"
    )
    (blocked := tmp_path / "file").touch()
    for home in (tmp_path, blocked):
        result = run_python("-c", script, HOME=str(home), BRAZE_CACHE_MEGABYTES="0")
        assert ".entry" in result.stdout and list(tmp_path.iterdir()) == [blocked], result.stderr


@pytest.mark.long
@pytest.mark.parametrize("gpus", [0, 1])
def test_the_hardware_command_runs_the_checkout_and_needs_a_gpu(gpus, tmp_path):
    setup = f"import sys; sys.path.append({str(ROOT)!r})\n{STAND_IN.format(f'gpus={gpus}')}\n"
    setup += "import braze; assert '/braze/' in braze.__file__"
    # Only the command's children have the linked package, and BRAZE_TEST_DEVICE.
    code = f"import os\nif 'BRAZE_TEST_DEVICE' in os.environ:\n{textwrap.indent(setup, '    ')}"
    (tmp_path / "sitecustomize.py").write_text(code)
    arguments = ["--only", "tests", "programs", "benchmarks", "--benchmarks", "(", "--workers", "0"]
    arguments += ["-k", "test_host_steps_run or test_a_short_program", "--folder", tmp_path / "figures"]
    result = run_python("-m", "tests.gpu", *arguments, PYTHONPATH=str(tmp_path))
    assert result.returncode == 1 and "AssertionError" not in result.stderr, result.stderr
    if gpus:
        tests, programs, benchmarks = (tmp_path / "figures" / "summary.txt").read_text().splitlines()
        assert "passed; 1 passed" in tests and "passed; 1 passed" in programs and "exit status" in benchmarks
    else:
        assert "found no GPU" in result.stderr


@pytest.mark.long
def test_the_table_of_kernels_gives_each_its_floor():
    table = "import runpy; runpy.run_module('tests.gpu.kernel_table', run_name='__main__')"
    result = run_python("-c", f"{STAND_IN.format('')}; {table}", "4 x 8", "--size", "64")
    rows = [line.split() for line in result.stdout.splitlines() if line.startswith(("map", "dot"))]
    assert result.returncode == 0 and len(rows) == 3 and "100%" in rows[0], result.stdout + result.stderr


def test_the_extra_loads_only_on_first_use():
    script = "import sys, braze.cuda; braze.ones(2).sum().item()\n"
    script += "print({'triton', 'cuda.bindings'} & set(sys.modules))"
    assert run_python("-c", script).stdout == "set()\n"

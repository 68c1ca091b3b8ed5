"""The kernel tests again, for older processors and other numbers of threads."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import braze
from braze.backends.llvm.target import host_target
from tests import processes

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="these are levels of x86-64")
FILES = ["tests/test_kernels.py", "tests/test_products.py", "tests/test_accuracy.py"]
# Every kind of kernel, and all that a target spells in its own way.
SAMPLE = (
    "test_loops or rounding or matmul_dtypes or (test_matmul and ab-) or test_convolution or "
    "(attention and 101) or (folds and (517 or 70001)) or test_float32"
)


def run_kernel_tests(level, threads, selection=""):
    if level == "x86-64-v3" and host_target().vector_bytes < 32:
        pytest.skip("this processor has no AVX2")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", selection, *FILES],
        env=os.environ | {"BRAZE_TARGET_CPU": level, "OMP_NUM_THREADS": str(threads)},
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@x86_only
@pytest.mark.parametrize(("level", "threads"), [("x86-64-v3", 7), ("x86-64", 1)])
def test_a_sample_of_kernels(level, threads):
    run_kernel_tests(level, threads, SAMPLE)


@x86_only
@pytest.mark.long
@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("level", ["", "x86-64-v3", "x86-64"])
def test_every_kernel(level, threads):
    run_kernel_tests(level, threads)


@x86_only
@pytest.mark.parametrize(("level", "widest"), [("x86-64-v3", "ymm"), ("x86-64", "xmm")])
def test_the_setting_limits_the_instructions(level, widest):
    def child():
        x = braze.ones(64, 64).realize()
        print(braze.debug.dump((x @ x).softmax(1), stage="asm"))

    if widest == "ymm" and host_target().vector_bytes < 32:
        pytest.skip("this processor has no AVX2")
    listing = processes.run(child, BRAZE_TARGET_CPU=level)
    assert max(kind for kind in ("xmm", "ymm", "zmm") if f"%{kind}" in listing) == widest
    assert ("vfmadd" in listing) == (widest == "ymm")


def test_an_unknown_processor_is_refused(monkeypatch):
    monkeypatch.setenv("BRAZE_TARGET_CPU", "pentium")
    with pytest.raises(ValueError, match="BRAZE_TARGET_CPU is 'pentium'"):
        host_target.__wrapped__()

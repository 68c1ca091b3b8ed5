import functools
import os
import zlib

import pytest

from braze.ir.passes import pipeline
from braze.runtime import realize, tiers
from tests.tiers import TIERS, in_tier

pipeline.verifying = True


@pytest.fixture(autouse=True)
def nothing_earned():
    """Which tier a test's work takes must not depend on the tests before it."""
    realize._steps.clear()
    realize._selections.clear()
    tiers.forget()


@pytest.fixture
def fused():
    """Every realize is one plan, as it is once its work has repeated."""
    with in_tier("fused"):
        yield


@pytest.fixture(params=TIERS)
def tier(request):
    with in_tier(request.param):
        yield request.param


if os.environ.get("BRAZE_BACKEND") == "triton-interpreter":
    from braze.backends.triton import compiler, interpreter

    @functools.cache
    def build(source):
        """Compile every kernel for sm_90, and one in sixteen for sm_80."""
        for capability in (90,) if zlib.crc32(source.text.encode()) % 16 else (90, 80):
            assert compiler.binary(source, capability).cubin.startswith(b"\x7fELF")

    def compile_then_interpret(source, *arguments, interpret=interpreter.interpret):
        build(source)  # The interpreter accepts code that does not compile.
        interpret(source, *arguments)

    interpreter.interpret = compile_then_interpret


if os.environ.get("BRAZE_TEST_DEVICE") == "cuda" and "PYTEST_XDIST_WORKER" in os.environ:

    @pytest.fixture(autouse=True)
    def usable_gpu():
        """After a kernel's fault every call fails. A worker that dies is replaced, with a new context."""
        yield
        from braze.runtime.cuda.driver import DriverError
        from braze.runtime.cuda.executor import opened

        try:
            for executor in opened.values():
                executor.gpu.synchronize()
        except DriverError:
            os._exit(1)

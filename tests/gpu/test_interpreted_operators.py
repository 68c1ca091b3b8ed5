"""The operator tests again, through the GPU backend's kernels on Triton's interpreter.

The interpreter accepts code that does not compile, so each kernel is also built for sm_90, and some for sm_80.
"""

import functools
import zlib

import pytest

from braze.backends.triton import compiler, interpreter
from braze.runtime import plans, realize
from braze.runtime.interpreter import InterpreterExecutor
from tests.test_operators import *  # noqa: F403

ONE_FOR_SM_80_IN = 32

# These two look at the frontend, and check no kernel's results.
del test_the_list_of_host_steps_is_fixed, test_only_ordering_and_data_dependent_shapes_use_the_host  # noqa: F821


@functools.cache
def build(source):
    sampled = zlib.crc32(source.text.encode()) % ONE_FOR_SM_80_IN == 0
    for capability in (90, 80) if sampled else (90,):
        assert compiler.binary(source, capability).cubin.startswith(b"\x7fELF")


@pytest.fixture(scope="module", autouse=True)
def interpreted():
    """Yield the sources that have run."""
    sources = []

    def build_and_interpret(source, *arguments, interpret=interpreter.interpret):
        build(source)
        sources.append(source)
        interpret(source, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plans, "executor_for", lambda device: InterpreterExecutor())
        patch.setattr(interpreter, "interpret", build_and_interpret)
        realize.forget_plans()
        yield sources
    realize.forget_plans()


def test_these_tests_reach_the_interpreter(interpreted):
    before = len(interpreted)
    test_values("n + k")  # noqa: F405
    assert len(interpreted) > before

"""Plans are found on disk by a later process, and only by the program that they were built for."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import sys
import braze
from braze.ir.passes import pipeline

passes, lower = [], pipeline.lower
pipeline.lower = lambda *given: passes.append(given) or lower(*given)
braze.manual_seed(0)
layers = [braze.nn.Embedding(9, 70), *(braze.nn.Linear(70, 70) for _ in range(14))]
layers.append(braze.nn.Softmax(int(sys.argv[1])))
try:
    with braze.no_grad():
        result = braze.nn.Sequential(*layers)(braze.arange(5) * int(sys.argv[2]))[:2].square().sum()
    print(result.item(), len(passes))
except IndexError as error:
    print(str(error).splitlines()[0].replace(" ", "_"), len(passes))
"""


@pytest.fixture
def run(tmp_path, tier):
    def run(*arguments):
        environment = os.environ | {"BRAZE_CACHE_DIR": str(tmp_path), "BRAZE_TIER": tier}
        command = [sys.executable, "-c", PROGRAM, *map(str, arguments)]
        result, built = subprocess.check_output(command, env=environment, text=True).split()
        return result, int(built)

    return run


def test_a_later_process_lowers_nothing(run):
    first, built = run(0, 1)
    assert built >= 1
    assert run(0, 1) == (first, 0)
    error, built = run(0, 3)
    assert "out_of_range" in error and built == 0
    other, built = run(1, 1)
    assert other != first and built == 1

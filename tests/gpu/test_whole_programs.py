"""The irregular programs and a sample of the fuzzer, on a GPU."""

import re
import subprocess
import sys

import pytest

import braze
from benchmarks.whole_programs import PROGRAMS, agrees

pytestmark = pytest.mark.skipif(not braze.cuda.is_available(), reason="needs a GPU")
# A GPU shares no memory with NumPy, and has a random stream of its own.
NEEDS_THE_CPU = re.compile(r"numpy|array\(|rand|dropout|seed")


def assert_prints_the_same(program):
    on_cpu, on_gpu = (
        subprocess.run([sys.executable, "-m", *runner, program], capture_output=True, text=True)
        for runner in (["braze", "run"], ["tests.gpu.on_device"])
    )
    assert on_gpu.returncode == on_cpu.returncode == 0, on_gpu.stderr + on_cpu.stderr
    assert on_gpu.stdout and agrees(on_gpu.stdout, on_cpu.stdout)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_an_irregular_program_prints_what_it_does_on_the_cpu(program):
    assert_prints_the_same(program)


def test_a_short_program_draws_what_it_does_on_the_cpu(tmp_path):
    (program := tmp_path / "draws.py").write_text(
        "import torch\ntorch.manual_seed(0)\n"
        "x = torch.nn.Linear(3, 2)(torch.randn(4, 3))[torch.randperm(4)]\n"
        "print(f'{x[0].sum().item():.4f}', torch.randint(9, (3,)).tolist())"
    )
    assert_prints_the_same(program)


@pytest.mark.parametrize("seed", range(12))
def test_fuzzed_programs(seed):
    for module in ("torch", "hypothesis"):
        pytest.importorskip(module)
    from tests.fuzz import checking
    from tests.fuzz.__main__ import scripts_of

    scripts = [x for x in scripts_of(f"gpu {seed}", (), 10) if not NEEDS_THE_CPU.search(str(x))]
    assert scripts
    for script in scripts:
        if judges := checking.judges_for(script):
            with braze.device("cuda"):
                found = checking.fault(script, ["llvm"], judges)
            assert found is None, f"{script}\n{found[1]}"

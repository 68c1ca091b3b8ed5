"""A seeded run of the fuzzer, and proof that it notices faults. `make fuzz` runs it at length."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from braze.backends.llvm import operations
from braze.ir.passes import plan_memory
from braze.runtime import realize
from tests import processes
from tests.fuzz import checking
from tests.fuzz.precision import aten, precisely
from tests.fuzz.scripts import Script

FOUND = Path(__file__).parent / "fuzz/found"


@pytest.fixture(autouse=True)
def no_disk_cache(monkeypatch):
    """A kept plan would hide a fault that a test has planted."""
    monkeypatch.setenv("BRAZE_CACHE_MEGABYTES", "0")


@pytest.mark.parametrize(("count", "kind"), [(80, []), (30, ["--state"])])
def test_seeded_programs(count, kind, tmp_path):
    options = ["--programs", str(count), "--folder", str(tmp_path), *kind]
    result = subprocess.run(
        [sys.executable, "-m", "tests.fuzz", *options],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{count} programs ran clean" in result.stdout


@pytest.mark.parametrize("path", sorted(FOUND.iterdir()), ids=lambda path: path.stem)
def test_what_the_fuzzer_has_found(path):
    script = Script.parse(path.read_text())
    assert len(checking.judges_for(script)) == len(script.sizes)
    assert checking.fault(script, ["llvm", "reference"]) is None


def test_a_wrong_kernel_is_found_and_shrunk(monkeypatch):
    lines = ("x = make(1, [a, b], 'float32')", "y = x.exp()", "read(y)", "z = x * x", "read(z.sum(0))")
    script = Script(((17, 5, 2),), lines, "end")
    assert checking.fault(script, ["llvm"]) is None
    monkeypatch.setitem(operations.OPERATORS, "mul", lambda a, b: a * b * 1.00002)
    assert checking.fault(script, ["reference", "llvm"])[0] == "llvm"
    small = checking.shrunk(script, lambda script: checking.fault(script, ["llvm"]))
    assert small == dataclasses.replace(script, sizes=((3, 3, 2),), lines=(lines[0], *lines[3:]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_precise_operations_differ_from_pytorch_by_rounding_alone(dtype):
    """Any other difference would widen what the judge accepts."""

    def results(call):
        generator = torch.Generator().manual_seed(0)
        x = torch.randn(4, 3, 5, dtype=dtype, generator=generator)
        weight, bias, *running = torch.rand(4, 3, dtype=dtype, generator=generator)
        normalize = aten.native_batch_norm.default
        return [
            call(aten.var.correction, x),
            call(aten.var.correction, x, [2, 0], correction=0),
            call(aten.std.correction, x, [1], keepdim=True),
            call(normalize, x, None, None, None, None, True, 0.1, 1e-5),
            call(normalize, x, weight, bias, *running, True, 0.1, 1e-5),
            call(normalize, x, weight, bias, *running, False, 0.1, 1e-5),
            running,
        ]

    step = 16 * torch.finfo(dtype).eps
    plain = results(lambda operation, *arguments, **options: operation(*arguments, **options))
    torch.testing.assert_close(results(precisely), plain, rtol=step, atol=step)


def test_kept_parents_are_found(monkeypatch):
    script = Script(((3, 4, 1),), ("keep_slices(17, lambda h: h[:, 0].clone())",), None, about_state=True)
    assert checking.fault(script, ["llvm"]) is None
    monkeypatch.setattr(realize, "_free_wasted_memory", lambda: None)
    assert "gave ['bool', ()] [0]" in checking.fault(script, ["llvm"])[1]


def test_overlapping_buffers_are_found(monkeypatch):
    script = Script(((9, 9, 9),), ("x = make(1, [a, a], 'float32')", "read(((x @ x) @ x) @ x)"), "end")
    assert checking.fault(script, ["llvm"]) is None
    monkeypatch.setattr(plan_memory, "_packed", lambda spans: ([0] * len(spans), 1 << 20))
    assert "a step reads a buffer that was overwritten" in checking.fault(script, ["llvm"])[1]


@pytest.mark.parametrize(("mode", "offset"), [("1", 10), ("start", -1)])
def test_the_checking_mode_poisons_and_guards(mode, offset):
    def child(offset):
        import ctypes
        import resource

        from braze.runtime import memory

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        buffer = memory.allocate(10)
        print(ctypes.string_at(buffer.address, 10).hex(), flush=True)
        ctypes.string_at(buffer.address + offset, 1)

    output, errors = processes.start(child, offset, BRAZE_CHECK_MEMORY=mode).communicate()
    assert output == "ff" * 10 + "\n" and "Segmentation fault" in errors

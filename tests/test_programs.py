"""Whole programs under `python -m braze run`. Beside each in programs/ is what PyTorch printed for it."""

import math
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.py"))
TOKEN = re.compile(r"[A-Za-z_]\w*|[-+]?\d+\.?\d*(?:e[-+]?\d+)?|\S")
DECIMAL = re.compile(r"[-+]?\d+(?=[.e])\.?(?P<places>\d*)(?:e(?P<exponent>[-+]?\d+))?")


def run(folder, *arguments, runner=("-m", "braze", "run")):
    command = [os.environ.get("TESTED_PYTHON", sys.executable), *runner, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=folder, check=False)


def script(folder, source, name="script.py"):
    (folder / name).write_text(textwrap.dedent(source))
    return folder / name


def tokens(text):
    """Split output into words and numbers, less the names of PyTorch's internal gradient nodes."""
    return TOKEN.findall(re.sub(r"(?<=grad_fn=<)\w+|(?<=Backward)\d", "", text))


def agree(got, want):
    """Decimals may differ by rounding, or by one unit of a third or later printed place."""
    mine, theirs = DECIMAL.fullmatch(got), DECIMAL.fullmatch(want)
    if not (mine and theirs):
        return got == want
    slack = 1e-6
    if len(mine["places"]) == len(theirs["places"]) >= 3:
        slack = max(slack, 1.01 * 10.0 ** (int(theirs["exponent"] or 0) - len(theirs["places"])))
    return math.isclose(float(got), float(want), rel_tol=1e-4, abs_tol=slack)


def assert_prints_as_recorded(program, folder):
    result = run(folder, program)
    assert result.returncode == 0, result.stderr
    got, want = tokens(result.stdout), tokens(program.with_suffix(".out").read_text("utf-8"))
    for position, (mine, theirs) in enumerate(zip(got, want)):
        assert agree(mine, theirs), " ".join(want[max(position - 20, 0) : position + 1])
    assert len(got) == len(want)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_prints_what_pytorch_prints(program, tmp_path):
    assert_prints_as_recorded(program, tmp_path)


@pytest.mark.parametrize("ending", ["sys.exit(7)", "neighbour.fail()", "sys.exit('stopped')", "x = ("])
def test_script_starts_and_ends_as_under_python(ending, tmp_path):
    (tmp_path / "project").mkdir()
    script(tmp_path, "def fail():\n    raise KeyError(3)", "project/neighbour.py")
    source = f"import sys, neighbour, __main__\nprint(sys.argv, sys.path[0], __main__.__file__)\n{ending}"
    script(tmp_path, source, "project/script.py")
    got, want = (run(tmp_path, "project/script.py", "-h", "a b", **how) for how in ({}, {"runner": ()}))
    assert (got.returncode, got.stdout, got.stderr) == (want.returncode, want.stdout, want.stderr)


def test_missing_script_is_reported(tmp_path):
    result = run(tmp_path, "absent.py")
    assert result.returncode == 2
    assert "absent.py" in result.stderr


def test_torch_and_its_submodules_are_braze(tmp_path):
    source = """
        import sys, braze, torch, torch.onnx, torch.nn.functional as F, torch.backends.cudnn as cudnn
        import torch.distributed, torch.multiprocessing, torch.profiler, torch.utils.model_zoo
        from torch.nn.modules.linear import Linear
        from torch.nn.attention.flex_attention import flex_attention
        assert torch is braze and F is braze.nn.functional and Linear is braze.nn.Linear
        assert F.__spec__.name == "braze.nn.functional" and torch.__version__.startswith("2.13")
        cudnn.benchmark = torch._dynamo.config.suppress_errors = True
        for use in (torch.onnx.export, flex_attention, torch.jit.save):
            try:
                use()
            except NotImplementedError as error:
                print(error)
        files = [vars(module).get("__file__") or "" for module in list(sys.modules.values())]
        assert not any("/torch/" in file for file in files)
    """
    result = run(tmp_path, script(tmp_path, source))
    assert result.returncode == 0, result.stderr
    named = [line.split()[-1] for line in result.stdout.splitlines()]
    assert named == [
        "torch.onnx.export",
        "torch.nn.attention.flex_attention.flex_attention",
        "torch.jit.save",
    ]


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_worker_processes_keep_the_mapping(method, tmp_path):
    source = f"""
        import multiprocessing, torch
        def work(x):
            return torch.__name__, x * 2
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                print(pool.apply(work, (torch.arange(3),)))
    """
    result = run(tmp_path, script(tmp_path, source))
    assert result.stdout == "('braze', tensor([0, 2, 4]))\n", result.stderr


def test_safetensors_own_torch_module_works(tmp_path):
    source = """
        import torch
        from safetensors import safe_open
        from safetensors.torch import load, load_file, save, save_file
        tensors = {"a": torch.arange(6.0).view(2, 3), "b": torch.ones(2).bfloat16(), "c": torch.tensor(True)}
        save_file(tensors, "x.safetensors")
        with safe_open("x.safetensors", framework="pt") as file:
            opened = {name: file.get_tensor(name) for name in file.keys()}
            assert file.get_slice("a")[1:, :2].tolist() == [[3, 4]]
        for loaded in (load_file("x.safetensors"), load(save(tensors)), opened):
            assert str(sorted(loaded.items())) == str(sorted(tensors.items()))
    """
    result = run(tmp_path, script(tmp_path, source))
    assert result.returncode == 0, result.stderr

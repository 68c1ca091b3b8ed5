"""The benchmark harness works and can be trusted. Nothing here depends on how fast anything runs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import whole_programs
from benchmarks.ceilings import Ceilings
from benchmarks.check import WrongResult, check
from benchmarks.goals import goals
from benchmarks.measure import Measurement
from benchmarks.summary import summarize_group, summarize_workload
from benchmarks.worker import WorkerError
from benchmarks.workloads import GROUPS, find

ROOT = Path(__file__).parent.parent

# Stands in for braze: PyTorch, but with a softmax that the test supplies.
STAND_IN = """
import os
import types
import torch

debug = types.SimpleNamespace(peak_flops=lambda: 1e11)
realize = lambda *tensors: None
softmax = lambda x, axis: {softmax}
__getattr__ = lambda name: getattr(torch, name)
"""


def run(*arguments, modules=None):
    environment = {**os.environ, "PYTHONPATH": str(modules)} if modules else None
    command = [sys.executable, "-m", "benchmarks", "--peers", "eager", "--seconds", "0.01", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300)


def test_one_workload_end_to_end(tmp_path):
    process = run("matmul/square 64x", "--json", tmp_path / "figures.json")
    assert process.returncode == 0, process.stderr
    assert "square 64x64x64" in process.stdout

    (group,) = json.loads((tmp_path / "figures.json").read_text())["groups"]
    (workload,) = group["workloads"]
    seconds = workload["seconds"]
    assert set(seconds) == set(workload["first_call_seconds"]) == {"braze", "eager"}
    assert workload["speedup_over_pytorch"] == pytest.approx(seconds["eager"] / seconds["braze"])
    assert group["speedup_over_pytorch"] == pytest.approx(workload["speedup_over_pytorch"])
    assert workload["ceiling"] in ("flops", "bandwidth")


@pytest.mark.parametrize(
    ("softmax", "message"),
    [("torch.softmax(x, axis) * 1.01", "wrong result"), ("os._exit(3)", "died with exit code 3")],
)
def test_a_failure_is_reported_untimed_and_the_run_goes_on(tmp_path, softmax, message):
    (tmp_path / "braze.py").write_text(STAND_IN.format(softmax=softmax))
    (tmp_path / "jax.py").write_text("raise ModuleNotFoundError(\"No module named 'jax'\")")
    figures = tmp_path / "figures.json"
    process = run("(softmax|sum axis 0) 1024x", "--peers", "jax", "--json", figures, modules=tmp_path)
    assert process.returncode == 1
    assert message in process.stderr
    assert "skipping jax" in process.stderr

    (group,) = json.loads(figures.read_text())["groups"]
    failed, following = group["workloads"]
    assert message in failed["errors"]["braze"]
    assert set(failed["seconds"]) == {"eager"}
    assert set(following["seconds"]) == {"braze", "eager"}
    assert group["speedup_over_pytorch"] is None


@pytest.mark.parametrize("actual", [[[1.0, 2.0, 3.01]], [[1.0, np.nan, 3.0]], [[[1.0, 2.0, 3.0]]], []])
def test_check_rejects_wrong_values_shapes_and_counts(actual):
    with pytest.raises(WrongResult):
        check([np.array(values) for values in actual], [np.array([1.0, 2.0, 3.0])], tolerance=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no such thing"], "no workload matches"),
        (["("], "not a regular expression"),
        (["--peers", "numpy"], "unknown peer 'numpy'"),
        (["--seconds", "0"], "positive"),
        (["--json", "no/such/folder.json"], "existing folder"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    process = run(*arguments)
    assert process.returncode == 2
    assert message in process.stderr


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_workload_has_a_name_of_its_own(device):
    for group in GROUPS:
        for workload in group.workloads(device):
            assert find(workload.name, device).flops == workload.flops


def test_a_gpu_run_is_held_against_bandwidth_and_eager():
    def group(name, *workloads):
        keys = ("name", "minimum_bytes", "ceiling_share", "seconds")
        return {"name": name, "workloads": [dict(zip(keys, workload)) for workload in workloads]}

    groups = [
        group("fused", ("in cache", 1 << 20, 0.1, {}), ("large", 1 << 29, 0.9, {})),
        group("matmul", ("bfloat16 4096", 0, None, {"braze": 2.0, "eager": 1.5, "compile": 1.0})),
        group(
            "training", ("fast", 0, None, {"braze": 1.0, "eager": 4.0}), ("failed", 0, None, {"eager": 1.0})
        ),
    ]
    verdicts = [(goal["figure"], goal["met"]) for goal in goals(groups, [], "cuda")]
    assert verdicts == [(0.9, True), (0.75, False), (None, None)]


def test_a_workload_is_held_against_its_rival_and_only_long_ones_against_the_floor():
    def summary(name, **seconds):
        rounds = {library.replace("_", "."): [time] for library, time in seconds.items()}
        return summarize_workload(Measurement(find(name, "cpu"), rounds=rounds), Ceilings(None, {}))

    workloads = [
        summary("resnet-18 batch 1", braze=1.0, eager=2.0, onnx=0.9),
        summary("resnet-18 batch 16", braze=5e-5, eager=1e-4, onnx=1e-5),
        summary("llama-135m bfloat16 token", braze=1.0, eager=2.0, llama_cpp=0.98),
        summary("llama-135m 4-bit token", braze=1.0, llama_cpp=0.85),
    ]
    inference = next(group for group in GROUPS if group.name == "inference")
    verdicts = goals([summarize_group(inference, workloads, "cpu")], [], "cpu")
    assert [goal["figure"] for goal in verdicts] == pytest.approx([2.0, 0.98, 0.85, 0.9])
    assert [goal["met"] for goal in verdicts] == [True, False, True, False]


def test_a_whole_program_is_timed_only_if_it_prints_what_eager_prints(tmp_path):
    program = tmp_path / "program.py"
    program.write_text("import torch\nprint(f'{torch.arange(4.0).std():.3f}')")
    assert min(whole_programs.seconds(program, "braze", "cpu")) > 0
    program.with_stem("other").write_text("import torch\nprint(torch.__version__)")
    with pytest.raises(WorkerError, match="wrong result"):
        whole_programs.seconds(program.with_stem("other"), "braze", "cpu")
    outputs = ("7 0.501", "7 0.502", "8 0.500", "7 nan")
    assert [whole_programs.agrees(x, "7 0.500") for x in outputs] == [True, False, False, False]

"""Jobs of 2 and 4 ranks on this machine."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.distributed import training
from tests.distributed.jobs import launch, succeeding

HERE = Path(__file__).parent


def test_ranks_train_as_one_pytorch_process_does(tmp_path):
    (alone := tmp_path / "alone").mkdir()
    # The four ranks resume from the checkpoint of the two.
    for ranks in (2, 4):
        succeeding(ranks, HERE / "training.py", tmp_path)
        for name, run in training.RUNS.items():
            expected = run(alone)
            first, *others = (np.load(tmp_path / f"{name}-{ranks}-{rank}.npz") for rank in range(ranks))
            assert set(first) == set(expected)
            for key, values in expected.items():
                where = f"{key} of {name} on {ranks} ranks"
                np.testing.assert_allclose(first[key], values, rtol=2e-5, atol=2e-6, err_msg=where)
                for other in others:
                    np.testing.assert_array_equal(other[key], first[key], err_msg=where)


@pytest.mark.parametrize(
    ("setting", "carrier"),
    [("nccl", "nccl"), pytest.param("one gpu", "host", marks=pytest.mark.long), ("no nccl", "host")],
)
def test_gpu_tensors_go_through_nccl_or_the_host(setting, carrier, tmp_path):
    source, library = HERE / "libnccl_stub.c", tmp_path / "libnccl.so.2"
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libnccl.so.2", "-o", library, source], check=True)
    result = succeeding(2, HERE / "on_gpus.py", library, setting, PYTHONPATH=str(HERE.parents[1]))
    assert result.stdout == carrier * 2


def test_buckets_are_written_by_the_matmuls_and_leave_during_backward(script):
    source = """
        dist.init_process_group()
        layers = [torch.nn.Linear(*sizes) for sizes in ((32, 40), (40, 48), (48, 56))]
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers), bucket_cap_mb=0.004)
        layers[0].weight.register_hook(lambda _: print("left:", len(model.reducer.transfers)))
        inputs = torch.randn(16, 32).realize()
        print("BACKWARD", file=sys.stderr)
        model(inputs).square().sum().backward()
        print(torch.debug.dump(layers[2].weight.grad))
    """
    result = succeeding(None, script(source), BRAZE_DEBUG="2", BRAZE_BACKEND="llvm")
    assert "left: 2" in result.stdout
    assert "wait(number0, name='all_reduce')" in result.stdout
    log = result.stderr.partition("BACKWARD")[2]
    stored = re.findall(r"braze: realize .* -> (.*)", log)
    for rows, columns, results in zip((56, 48, 40), (48, 40, 32), stored, strict=True):
        assert f"float32[{rows * columns + rows}]" in results
        assert f"[{rows}, {columns}]" not in results
        # A bucket holds the bias and then the weight.
        assert re.search(rf"dot\(i0 < {rows}, i1 < {columns},.*\n(  %.*\n)+  out\d+\[.*\b{rows}\b.*\] =", log)


def test_models_that_differ_fail_at_start_up(script):
    source = """
        dist.init_process_group()
        # The same number of weights, so that a broadcast would not notice.
        sizes = (3, 2) if dist.get_rank() else (2, 3)
        torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(*sizes, bias=False))
    """
    result = launch(2, script(source))
    assert result.returncode != 0
    assert re.search(r"rank 0 has weight float32\[3, 2\].* rank 1 has weight float32\[2, 3\]", result.stderr)


def test_a_parameter_with_no_gradient_is_named(script):
    source = """
        dist.init_process_group()
        model = torch.nn.Linear(2, 2)
        model.spare = torch.nn.Parameter(torch.ones(1))
        model = torch.nn.parallel.DistributedDataParallel(model)
        model(torch.ones(2)).sum().backward()
    """
    assert (
        "spare got no gradient on rank 0; pass find_unused_parameters" in launch(None, script(source)).stderr
    )


def test_a_script_that_spawns_is_given_a_line_that_works(script):
    path = script("""
        def main(rank, size):
            dist.init_process_group("gloo", rank=rank, world_size=size)
            dist.all_reduce(total := torch.tensor(rank + 1))
            print(total.item(), end="")
        torch.multiprocessing.spawn(main, args=(2,), nprocs=2)
    """)
    assert f"mpiexec -n 2 python -m braze run {path} 'a b'" in launch(None, path, "a b").stderr
    assert succeeding(2, path, "a b").stdout == "33"


def test_a_lone_rank_needs_no_mpi(script, tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ModuleNotFoundError")
    path = script("print(*map(os.environ.get, ['RANK', 'LOCAL_RANK', 'WORLD_SIZE']))")
    assert succeeding(1, path, PYTHONPATH=str(tmp_path)).stdout == "0 0 1\n"


def test_another_launcher_is_refused(script):
    result = launch(None, script("dist.init_process_group('gloo')"), RANK="0", WORLD_SIZE="3")
    assert "expects 3 ranks, but MPI has 1; start it with: mpiexec -n 3" in result.stderr


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_missing_extra_says_what_to_install(script, tmp_path, ranks):
    (tmp_path / "mpi4py.py").write_text("raise ModuleNotFoundError(\"No module named 'mpi4py'\")")
    result = launch(ranks, script("dist.init_process_group()"), PYTHONPATH=str(tmp_path))
    assert result.returncode != 0
    assert "pip install '.[mpi]'" in result.stderr


@pytest.mark.long
def test_the_benchmark_runs_and_agrees_with_pytorch():
    result = succeeding(None, "--steps=1", "--rounds=1", runner=("-m", "benchmarks.distributed"))
    assert re.search(r"braze on MPI +[\d,]+ +[\d,]+ +[\d.]+x +[\d.]+x\nPyTorch on gloo", result.stdout)


def test_the_character_model_trains_alike_on_two_ranks(tmp_path):
    (tmp_path / "text").write_text("the quick brown fox jumps over the lazy dog\n" * 20)
    example = HERE.parents[1] / "examples" / "train_gpt.py"
    options = "--steps=8", "--context=16", "--layers=1", "--heads=1", "--sample=8"
    alone, shared = (succeeding(ranks, example, tmp_path / "text", *options).stdout for ranks in (None, 2))
    assert "validation loss" in alone
    assert shared == alone

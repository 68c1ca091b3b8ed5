"""The host side of the CUDA runtime, against the stand-in driver. Nothing here needs PyTorch.

A process can hold only one driver, so the stand-in's tests run in a child that `test_against_the_stand_in`
starts. With BRAZE_TEST_DEVICE=cuda, those that do not inspect the driver run on the real one.
"""

import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import braze
from braze import nn

IN_CHILD = os.environ.get("BRAZE_TEST_STAND_IN") == "1"
ON_A_GPU = os.environ.get("BRAZE_TEST_DEVICE") == "cuda"
inspects_driver = pytest.mark.skipif(not IN_CHILD, reason="runs in the stand-in's process")
needs_driver = pytest.mark.skipif(
    not (IN_CHILD or ON_A_GPU), reason="runs on a GPU or in the stand-in's process"
)
in_parent = pytest.mark.skipif(IN_CHILD or ON_A_GPU, reason="starts a process with no real driver")

if IN_CHILD:
    from stand_in_driver import Driver

    driver = Driver().install()


def run_python(*arguments, **environment):
    environment = (
        os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])} | environment
    )
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


@in_parent
def test_against_the_stand_in(tmp_path):
    result = run_python(
        "-m", "pytest", "-q", __file__, BRAZE_TEST_STAND_IN="1", BRAZE_CACHE_DIR=str(tmp_path)
    )
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout + result.stderr


MISSING = {
    "extra": ("import sys; sys.modules['triton'] = None", "pip install '.[cuda]'"),
    "driver": (
        "import cuda.bindings.driver as d; d.cuInit = lambda _: (_ for _ in ()).throw(RuntimeError())",
        "no NVIDIA driver",
    ),
    "gpu": ("from stand_in_driver import Driver; driver = Driver(gpus=0).install()", "found no GPU"),
}


@in_parent
@pytest.mark.parametrize("what", MISSING)
def test_says_what_is_missing(what):
    setup, advice = MISSING[what]
    result = run_python(
        "-c", f"{setup}\nimport braze\nprint(braze.cuda.is_available())\nbraze.ones(2).cuda()"
    )
    assert result.stdout == "False\n"
    assert result.stderr.splitlines()[-1].startswith("RuntimeError") and advice in result.stderr


@in_parent
def test_the_extra_loads_only_on_first_use():
    script = (
        "import sys, braze.cuda; braze.ones(2).sum().item(); print({'triton', 'cuda'} & set(sys.modules))"
    )
    assert run_python("-c", script).stdout == "set()\n"


@needs_driver
def test_copies_keep_every_dtype_and_view():
    for dtype in braze.ir.dtypes.ALL:
        host = braze.arange(24).view(2, 3, 4).to(dtype)
        moved = host.cuda()
        assert (moved.device, moved.dtype) == (braze.device("cuda:0"), dtype)
        assert moved[:, 1:, ::2].cpu().tolist() == host[:, 1:, ::2].tolist()
    assert braze.zeros(0, 3).cuda().sum(0).tolist() == [0, 0, 0]


@needs_driver
def test_mixing_devices_raises_at_the_call():
    with pytest.raises(RuntimeError, match="same device.*cuda:0 and cpu"):
        braze.ones(3, device="cuda") + braze.ones(3)
    assert (braze.ones(2, device="cuda") * braze.tensor(3.0)).tolist() == [3, 3]
    with pytest.raises(TypeError, match="cpu"):
        braze.ones(2, device="cuda").numpy()


def train(device, steps=7):
    braze.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(9, 20), nn.LayerNorm(20), nn.Linear(20, 24), nn.GELU(), nn.Linear(24, 9)
    )
    optimizer, tokens = braze.optim.Adam(model.to(device).parameters()), braze.randint(9, (100,)).to(device)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.01 * (step + 1)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(tokens[step : step + 32]), tokens[step + 1 : step + 33])
        loss.backward()
        optimizer.step()
        yield loss.item()


@needs_driver
def test_training_matches_the_cpu():
    np.testing.assert_allclose(list(train("cuda")), list(train("cpu")), rtol=1e-4)


@inspects_driver
def test_a_repeated_step_replays_a_graph_and_allocates_nothing():
    steps = train("cuda", 8)
    for _ in range(6):
        next(steps)
    before, launched = driver.calls.copy(), braze.debug.counters().kernels_launched
    next(steps)
    calls, launched = driver.calls - before, braze.debug.counters().kernels_launched - launched
    checks = calls["cuMemcpyDtoHAsync"] - 1  # Each index check's verdict is read, and then the loss.
    assert (calls["cuGraphLaunch"], calls["cuLaunchKernel"]) == (1, checks)
    assert 0 < calls["cuGraphExecKernelNodeSetParams"] < launched - checks
    assert not calls["cuMemAlloc"] and not calls["cuModuleLoadData"] and not calls["cuGraphCreate"]


@needs_driver
def test_changing_sizes_share_a_plan():
    def work(length, device):
        x = braze.arange(length * 20.0, device=device).view(length, 20).sin().realize()
        return (x @ x.T).softmax(1).cumsum(1).sum(0).cpu().numpy()

    for length in (3, 4, 5, 17, 70):
        built = braze.debug.counters().plans_built
        np.testing.assert_allclose(work(length, "cuda"), work(length, "cpu"), rtol=1e-4, atol=1e-5)
    assert braze.debug.counters().plans_built == built


@needs_driver
def test_a_bad_index_raises_and_writes_nothing():
    table, index = braze.ones(4, device="cuda").realize(), braze.tensor([1, 7], device="cuda")
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        table[index].tolist()
    table[index] = 5.0
    with pytest.raises(IndexError, match="index 7"):
        table.tolist()
    assert table.tolist() == [1, 1, 1, 1]


@needs_driver
def test_host_steps_run_between_kernels():
    assert ((braze.tensor([3.0, 1.0, 2.0], device="cuda") * 2).sort().values + 1).tolist() == [3, 5, 7]


@needs_driver
def test_random_numbers_come_from_kernels():
    def draws():
        braze.cuda.manual_seed(5)
        mask = nn.functional.dropout(braze.ones(4000, device="cuda"), 0.25)
        return [
            braze.rand(4000, device="cuda"),
            braze.randn(4000, device="cuda"),
            braze.randint(2, 9, (4000,), device="cuda"),
            mask,
        ]

    before = braze.debug.counters().host_calls
    first, again = ([x.cpu().numpy() for x in draws()] for _ in range(2))
    assert braze.debug.counters().host_calls == before
    np.testing.assert_array_equal(first, again)
    np.testing.assert_allclose([x.mean() for x in first], [0.5, 0, 5, 1], atol=0.1)
    np.testing.assert_allclose([x.var() for x in first], [1 / 12, 1, 4, 1 / 3], rtol=0.1)
    assert not braze.equal(braze.rand(8, device="cuda"), braze.rand(8, device="cuda"))


@needs_driver
def test_memory_is_shared_through_dlpack_and_the_array_interface():
    class Foreign:
        def __init__(self, tensor):
            self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__

    x = braze.arange(8.0, device="cuda")
    whole, odd = braze.from_dlpack(x.__dlpack__(max_version=(1, 0))), braze.as_tensor(Foreign(x[1::2]))
    earlier = whole * 2
    odd.neg_()
    assert x.__dlpack_device__() == (2, 0) and odd.is_cuda and whole.data_ptr() == x.data_ptr()
    assert x.tolist() == whole.tolist() == [0, -1, 2, -3, 4, -5, 6, -7]
    assert earlier.tolist() == [0, 2, 4, 6, 8, 10, 12, 14]


@needs_driver
def test_memory_statistics():
    gc.collect()
    braze.ones(1, device="cuda").realize()
    braze.cuda.empty_cache()
    braze.cuda.reset_peak_memory_stats()
    allocated, reserved = braze.cuda.memory_allocated(), braze.cuda.memory_reserved()
    x = braze.from_numpy(np.zeros(1 << 20, np.uint8)).cuda()
    assert braze.cuda.memory_allocated() == allocated + (1 << 20)
    del x
    assert (braze.cuda.memory_allocated(), braze.cuda.max_memory_allocated()) == (
        allocated,
        allocated + (1 << 20),
    )
    assert braze.cuda.memory_reserved() == reserved + (1 << 20)
    braze.cuda.empty_cache()
    assert braze.cuda.memory_reserved() == reserved


@needs_driver
def test_events_time_the_pending_work():
    begin, end = braze.cuda.Event(enable_timing=True), braze.cuda.Event(enable_timing=True)
    x = braze.ones(40, 40, device="cuda")
    begin.record()
    y = x @ x
    end.record()
    end.synchronize()
    assert end.query() and begin.elapsed_time(end) > 0 and y[0, 0].item() == 40


@inspects_driver
def test_running_out_of_memory_frees_the_pool_and_then_raises(monkeypatch):
    def megabytes(count):
        return braze.from_numpy(np.ones(count << 20, np.uint8)).cuda()

    braze.cuda.empty_cache()
    monkeypatch.setattr(driver, "capacity", driver.used + (5 << 20))
    megabytes(4)
    kept = megabytes(3)  # Fits only once the pool has given the first block back.
    result = kept + 1
    with pytest.raises(braze.cuda.OutOfMemoryError, match=r"allocate 3\.00 MiB.*2\.\d\d MiB is free"):
        result.realize()
    assert kept[:2].tolist() == [1, 1]
    monkeypatch.undo()
    assert result[:2].tolist() == [2, 2]


@inspects_driver
@pytest.mark.parametrize(
    "name", ["cuMemcpyHtoDAsync", "cuModuleLoadData", "cuLaunchKernel", "cuStreamSynchronize"]
)
def test_driver_results_are_checked(name, monkeypatch):
    monkeypatch.setitem(driver.failing, name, 700)
    with pytest.raises(RuntimeError, match=f"{name} failed with CUDA_ERROR_ILLEGAL_ADDRESS"):
        (braze.ones(len(name), len(name) + 77).cuda().tanh().sum(0)).tolist()


@inspects_driver
def test_each_gpu_has_its_own_memory():
    assert braze.cuda.device_count() == 2 and braze.cuda.get_device_capability() == (9, 0)
    with braze.cuda.device(1):
        x = braze.ones(3, device="cuda", requires_grad=True)
    (x.to("cuda:0") * 2).sum().backward()
    assert (x.grad.device.index, x.grad.tolist(), braze.cuda.current_device()) == (1, [2, 2, 2], 0)
    with pytest.raises(RuntimeError, match="no GPU cuda:2"):
        braze.cuda.set_device(2)


@inspects_driver
def test_a_matmul_is_tuned_once_for_its_shape_class():
    def timings(rows):
        a, b = (braze.from_numpy(np.ones(shape, np.float16)).cuda() for shape in ((rows, 512), (512, 512)))
        before = driver.calls["cuEventElapsedTime"]
        assert (a @ b).cpu().eq(512).all()
        braze.runtime.realize.forget_plans()
        braze.cuda.selection.executor_of(0).tuner.chosen.clear()
        return driver.calls["cuEventElapsedTime"] - before

    assert timings(512) > 1
    assert timings(500) == 0
    assert driver.calls["cuFuncSetAttribute"] > 0

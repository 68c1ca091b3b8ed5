"""Tests that look inside the driver. Importing this installs the stand-in, so it runs in a child process."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest

import braze
import braze.nn.functional as F
from braze.backends.triton import compiler
from braze.ir.kernel import Storage
from braze.runtime import realize
from braze.runtime.cuda import flights, launches, tuning, uploads
from tests.gpu import stand_in_driver
from tests.gpu.small_gpt import SmallGpt

driver = stand_in_driver.Driver().install()
ILLEGAL_ADDRESS = 700


@pytest.fixture(autouse=True)
def no_misuse():
    yield
    faults, driver.faults = driver.faults, []
    assert not faults and not driver.thread.contexts


def doubled():
    return (braze.ones(8).cuda() * 2).tolist()


def calls_of_a_late_step():
    """Return the driver calls of a training step once it has become routine, and its kernels."""
    from tests.gpu.test_device import train

    realize.forget_plans()
    steps = train("cuda")
    for _ in range(6):
        next(steps)
    calls, launched = driver.calls.copy(), len(driver.launched)
    next(steps)
    return driver.calls - calls, len(driver.launched) - launched


@pytest.mark.usefixtures("fused")
def test_a_repeated_step_replays_a_graph_and_allocates_nothing():
    calls, kernels = calls_of_a_late_step()
    assert calls["cuGraphLaunch"] >= 1 and calls["cuLaunchKernel"] < kernels / 3
    assert 0 < calls["cuGraphExecKernelNodeSetParams"] <= kernels - calls["cuLaunchKernel"]
    assert not calls["cuMemAlloc"] and not calls["cuModuleLoadData"] and not calls["cuGraphCreate"]


def chain(x, scale):
    """Three kernels, of which only the last reads `scale`."""
    return (x - x.sum(0)).amax(1).cumsum(0) * scale


@pytest.mark.usefixtures("fused")
def test_a_replay_updates_only_the_kernels_whose_arguments_moved():
    x = braze.arange(12.0).view(3, 4)
    moved, updates = x.cuda(), []
    for scale in (1.5, 2.5, 3.5, 4.5, 4.5, 5.5):
        before = driver.calls.copy()
        assert chain(moved, scale).tolist() == chain(x, scale).tolist()
        calls = driver.calls - before
        updates.append((calls["cuGraphLaunch"], calls["cuGraphExecKernelNodeSetParams"]))
    assert updates == [(0, 0), (0, 0), (1, 0), (1, 1), (1, 0), (1, 1)]


@pytest.mark.usefixtures("fused")
def test_a_graph_whose_update_failed_is_not_replayed_stale():
    x = braze.arange(12.0).view(3, 4)
    moved = x.cuda()
    for _ in range(launches.RUNS_BEFORE_GRAPH + 1):
        chain(moved, 1.5).tolist()
    driver.failing["cuGraphExecKernelNodeSetParams"] = [ILLEGAL_ADDRESS]
    with pytest.raises(RuntimeError, match="cuGraphExecKernelNodeSetParams failed"):
        chain(moved, 9.5).tolist()
    assert chain(moved, 9.5).tolist() == chain(x, 9.5).tolist()


@pytest.mark.usefixtures("fused")
def test_a_gpts_step_on_a_new_batch_makes_no_wait_and_launches_as_graphs():
    model = SmallGpt().cuda()
    optimizer = braze.optim.AdamW(model.parameters())
    for step in range(6):
        if step == 5:
            braze.cuda.synchronize()
            calls, waits, kernels = driver.calls.copy(), driver.waits, braze.debug.counters().kernels_launched
        batch = braze.randint(model.words, (2, 9)).cuda()
        optimizer.zero_grad()
        F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten()).backward()
        braze.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        realize.settle()
    calls, kernels = driver.calls - calls, braze.debug.counters().kernels_launched - kernels
    assert driver.waits == waits and driver.queues[0] and calls["cuMemcpyHtoDAsync"] == 1
    assert kernels > 30 and calls["cuGraphLaunch"] >= 1 and not calls["cuLaunchKernel"]


@braze.no_grad()
def test_a_sampled_token_makes_one_wait():
    model, tokens = SmallGpt().cuda(), [1] * 8
    for _ in range(2):
        braze.cuda.synchronize()
        waits, host_calls = driver.waits, braze.debug.counters().host_calls
        scores, words = model(braze.tensor([tokens[-8:]], device="cuda"))[0, -1].topk(5)
        tokens.append(words[braze.multinomial(scores.softmax(0), 1)].item())
    assert driver.waits - waits == 1 and braze.debug.counters().host_calls == host_calls


def test_every_draw_runs_in_kernels():
    rates = braze.tensor([0.5, 30.0], device="cuda")
    braze.cuda.synchronize()
    calls, waits = driver.calls.copy(), driver.waits
    drawn = [
        braze.randperm(5, device="cuda"),
        braze.poisson(rates),
        braze.binomial(rates * 2, rates / 40),
        braze.distributions.Gamma(rates, rates, validate_args=False).sample(),
        braze.multinomial(rates, 3, replacement=True),
        braze.empty(2, dtype=braze.int64, device="cuda").random_(),
    ]
    braze.realize(*drawn)
    assert driver.waits == waits and not (driver.calls - calls)["cuMemcpyHtoDAsync"]


def test_the_host_waits_rather_than_run_ahead_without_limit(monkeypatch):
    monkeypatch.setattr(flights, "MOST_CALLS", 20)
    monkeypatch.setattr(uploads, "MOST_TRANSFERS", 4)
    executor, table = braze.cuda.selection.executor_of(0), braze.ones(4).cuda()
    index = braze.tensor([1, 2], device="cuda")
    for _ in range(12):
        table[index].realize()
    assert len(executor.flights.airborne) < 10
    moved = [braze.full((3,), float(number)).cuda() for number in range(12)]
    assert len(executor.memory.uploads.under_way) <= 4 and [x[0].item() for x in moved] == list(range(12))


def test_a_failure_is_noticed_at_a_later_step_with_no_read():
    table = braze.ones(4).cuda()
    picked = table[braze.tensor([9], device="cuda")].realize()
    doubled = (table * 2).realize()
    with braze.cuda.selection.executor_of(0).gpu:
        driver.cuCtxSynchronize()  # The GPU catches up on its own.
    with pytest.raises(IndexError, match="index 9"):
        (table + 1).realize()
    assert doubled.tolist() == [2] * 4
    with pytest.raises(IndexError, match="index 9"):
        picked.tolist()


def test_a_launch_that_was_cut_short_calls_no_later_work_back():
    table, count, index = braze.ones(4).cuda(), braze.zeros(4).cuda(), braze.tensor([1], device="cuda")
    driver.failing["cuLaunchKernel"] = [ILLEGAL_ADDRESS]
    with pytest.raises(RuntimeError, match="cuLaunchKernel"):
        table[index].realize()
    for _ in range(3):
        count.add_(1).realize()
    with pytest.raises(IndexError):
        table[index + 8].tolist()
    assert count.tolist() == [3] * 4


def test_a_pinned_tensor_is_sent_from_where_it_lies():
    pinned, memory = braze.arange(6.0).pin_memory(), braze.cuda.selection.executor_of(0).memory
    braze.cuda.synchronize()
    waits, allocated = driver.waits, memory.uploads.pinned.allocated
    moved = pinned.to("cuda", non_blocking=True)
    assert driver.waits == waits and memory.uploads.pinned.allocated <= allocated
    del pinned
    others = [braze.zeros(6).pin_memory() for _ in range(3)]  # None may take its place too soon.
    assert moved.tolist() == list(range(6)) and all(x.is_pinned() for x in others)


def test_growing_sizes_waste_little_memory():
    gc.collect()
    braze.cuda.empty_cache()
    braze.cuda.reset_peak_memory_stats()
    memory, before = braze.cuda.selection.executor_of(0).memory, braze.cuda.memory_reserved()
    whole = memory.allocate(64 << 20)
    del whole
    allocations = driver.calls["cuMemAlloc"]
    for size in range(2 << 20, 20 << 20, 300_000):
        kept = memory.allocate(size)
    del kept
    assert memory.allocate(64 << 20) and driver.calls["cuMemAlloc"] == allocations  # The pieces joined again.
    for size in range(64 << 20, 128 << 20, 3 << 20):
        memory.allocate(size)
    assert braze.cuda.max_memory_reserved() - before <= 256 << 20


def test_running_out_of_memory_frees_the_pool_and_then_raises(monkeypatch):
    def megabytes(count):
        return braze.from_numpy(np.ones(count << 18, np.float32)).cuda()

    gc.collect()
    braze.cuda.empty_cache()
    doubled()
    monkeypatch.setattr(driver, "capacity", driver.used + (7 << 20))
    megabytes(4)
    kept = megabytes(6)  # Fits only once the pool has given the first segment back.
    result = kept + 1
    with pytest.raises(braze.cuda.OutOfMemoryError, match=r"allocate 6\.00 MiB.*[13]\.\d\d MiB is free"):
        result.realize()
    monkeypatch.undo()
    assert result[:2].tolist() == [2, 2]


def test_a_launch_that_runs_out_of_memory_is_tried_once_more():
    driver.failing["cuLaunchKernel"] = [stand_in_driver.OUT_OF_MEMORY]
    assert doubled() == [2] * 8
    driver.failing["cuLaunchKernel"] = [stand_in_driver.OUT_OF_MEMORY] * 2
    with pytest.raises(braze.cuda.OutOfMemoryError, match="cuLaunchKernel"):
        doubled()


CHECKED = """cuCtxPushCurrent cuMemAlloc cuMemcpyHtoDAsync cuModuleLoadData cuModuleGetFunction cuLaunchKernel
    cuMemcpyDtoHAsync cuStreamSynchronize"""


@pytest.mark.parametrize("name", CHECKED.split())
def test_driver_results_are_checked(name, monkeypatch):
    realize.forget_plans()
    launches.load.cache_clear()
    gc.collect()
    braze.cuda.empty_cache()
    driver.failing[name] = [ILLEGAL_ADDRESS]
    with pytest.raises(RuntimeError, match=f"{name} failed with CUDA_ERROR_ILLEGAL_ADDRESS") as raised:
        braze.zeros(1 << 22).realize().cuda()
        doubled()
    # A copy that was queued before the failure still has its array, which the traceback holds.
    braze.cuda.synchronize()
    assert raised.value.code == "CUDA_ERROR_ILLEGAL_ADDRESS" and doubled() == [2] * 8


def test_each_gpu_has_its_own_memory():
    assert braze.cuda.device_count() == 2 and braze.cuda.get_device_capability() == (9, 0)
    with braze.cuda.device(1):
        x = braze.ones(3, device="cuda", requires_grad=True)
    (x.to("cuda:0") * 2).sum().backward()
    assert (x.grad.device.index, x.grad.tolist(), braze.cuda.current_device()) == (1, [2, 2, 2], 0)
    with pytest.raises(RuntimeError, match="no GPU cuda:2"):
        braze.cuda.set_device(2)
    with pytest.raises(RuntimeError, match="same device"):
        x + x.to("cuda:0")


def test_a_negative_device_selects_nothing():
    with braze.accelerator.device_index(1), braze.cuda.device(-1), braze.cuda.device(None):
        assert braze.cuda.current_device() == 1
    assert braze.cuda.current_device() == 0


@pytest.mark.parametrize("devices", [None, ["cuda:1"], [1]], ids=str)
def test_forking_the_random_streams_covers_gpus(devices):
    with braze.random.fork_rng(devices):
        inside = braze.rand(4, device="cuda:1").tolist()
    assert braze.rand(4, device="cuda:1").tolist() == inside


def test_a_checkpoint_replays_the_draws_of_its_inputs_gpu():
    x = braze.ones(4, device="cuda:1", requires_grad=True)
    y = braze.utils.checkpoint.checkpoint(lambda x: x * braze.rand_like(x), x)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()


def test_another_library_keeps_its_current_context(monkeypatch):
    driver.thread.contexts.append(1)
    assert doubled() == [2] * 8
    assert driver.thread.contexts.pop() == 1


def test_an_old_gpu_is_refused(monkeypatch):
    monkeypatch.setitem(stand_in_driver.ATTRIBUTES, 75, 7)
    with pytest.raises(RuntimeError, match=r"capability 7\.0; braze needs 8\.0"):
        braze.runtime.cuda.driver.Gpu(0)


def test_an_event_that_has_not_completed_has_no_time():
    begin, end = braze.cuda.Event(enable_timing=True), braze.cuda.Event(enable_timing=True)
    begin.record()
    end.record()
    assert not end.query()
    with pytest.raises(RuntimeError, match="must be completed"):
        begin.elapsed_time(end)


def test_a_dlpack_producer_is_told_the_stream_and_outlives_the_kernels():
    x, streams = braze.ones(8).cuda(), []

    def export(stream=None):
        streams.append(stream)
        return x.__dlpack__()

    borrowed = braze.from_dlpack(SimpleNamespace(__dlpack__=export, __dlpack_device__=x.__dlpack_device__))
    assert streams == [int(braze.cuda.selection.executor_of(0).gpu.stream)]
    result = (borrowed * 2).realize()
    assert driver.queues[0]
    del borrowed
    assert not driver.queues[0] and result.tolist() == [2] * 8


@pytest.mark.usefixtures("fused")
def test_a_matmul_is_tuned_once_for_its_shape_class_when_it_has_earned_that(monkeypatch):
    def run(rows, times=1):
        """Return how many tilings were timed, and the programs of the one that ran last."""
        realize.forget_plans()
        executor.tuner.chosen.clear()
        a, b = (braze.from_numpy(np.ones(shape, np.float16)).cuda() for shape in ((rows, 256), (256, 128)))
        before = driver.calls["cuEventElapsedTime"]
        for _ in range(times):
            assert (a @ b).cpu().eq(256).all()
        return driver.calls["cuEventElapsedTime"] - before, driver.launched[-1][1]

    executor = braze.cuda.selection.executor_of(0)
    monkeypatch.setattr(tuning, "TUNED_WORK", 0)
    monkeypatch.setattr(tuning, "EARNED_SECONDS", 2e-7)  # About four runs.
    assert run(64, 2) == (0, 2)
    # To the stand-in, the tiling with the fewest programs is the fastest.
    assert run(64, 6) == (4, 1)
    assert run(60) == (0, 1)
    assert compiler.binary(driver.launched[-1][0], 90).shared_bytes > 48 << 10  # Which it must ask for.
    monkeypatch.setattr(executor.gpu, "shared_limit", 48 << 10)
    assert run(64) == (0, 2)
    monkeypatch.setattr(executor.gpu, "shared_limit", 1 << 10)
    launches.load.cache_clear()
    with pytest.raises(RuntimeError, match="bytes of shared memory"):
        run(64)


def test_cudnns_benchmark_flag_tunes_at_once_and_on_noise(monkeypatch):
    monkeypatch.setattr(tuning, "TUNED_WORK", 0)
    executor, x = braze.cuda.selection.executor_of(0), braze.ones(40, 40, dtype=braze.float64).cuda()
    before = driver.calls["cuEventElapsedTime"]
    with braze.backends.cudnn.flags(benchmark=True):
        assert (x @ x)[0, 0].item() == 40
    assert driver.calls["cuEventElapsedTime"] - before == 2
    storage = Storage(braze.float32, 3 * tuning.PATTERN_ELEMENTS + 5)
    noise = executor.memory.read(executor.tuner._filled(storage).address, storage.nbytes).view(np.float32)
    assert noise.all() and 0.9 < noise[-1000:].std() < 1.1

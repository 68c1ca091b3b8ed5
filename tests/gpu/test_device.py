"""What any CUDA driver must give: these run on a GPU, and on the stand-in. They need no PyTorch."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import braze
from braze import ir, nn
from braze.backends.triton import writer
from braze.core.recording.composite import composite
from braze.ir import Value, dtypes
from braze.ir.passes import align_factors
from braze.ir.primitives import elementwise
from braze.ops import dlpack
from braze.runtime import realize
from tests.gpu.kernel_cases import CASES, assert_close, compare, compare_on_noise

pytestmark = pytest.mark.skipif(not braze.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def exact_convolutions():
    with braze.backends.cudnn.flags(allow_tf32=False):
        yield


@pytest.mark.parametrize("name", CASES)
def test_kernels_match_the_cpu(name):
    compare_on_noise(*CASES[name])


@pytest.mark.parametrize("dtype", [braze.float16, braze.bfloat16, braze.float64], ids=str)
def test_matmul_dtypes(dtype):
    compare_on_noise(*CASES["linear"], dtype=dtype)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("rows", [1, 3, 20])
def test_narrow_weights_are_widened_in_the_kernel(bits, rows):
    layer, x = braze.quantize(nn.Linear(64, 24), bits), braze.randn(rows, 64)
    wanted = layer(x).detach()
    assert_close(layer.cuda()(x.cuda()).detach(), wanted)


@pytest.mark.usefixtures("fused")
def test_large_products_with_odd_sides_match_the_cpu(monkeypatch):
    monkeypatch.setattr(align_factors, "LEAST_WORK", 0)
    monkeypatch.setattr(align_factors, "FEWEST_USES", 0)
    compare_on_noise(
        lambda g, w, x: (g.exp() @ w, g.exp().T @ x), (18, 301), (301, 16), (18, 16), dtype=braze.float16
    )


def test_a_wholly_masked_row_gives_every_value_a_nan_gradient():
    q, k, v = (braze.ones(length, 4, device="cuda") for length in (100, 40, 40))
    hidden = braze.ones(100, 40, device="cuda").tril(-70) == 0
    scores = (q @ k.T).masked_fill(hidden, -np.inf)
    (gradient,) = braze.autograd.grad(scores.softmax(1) @ v.requires_grad_(), v, q)
    assert gradient.isnan().all()


@composite
def scatter_sum(x: Value, at: Value) -> Value:
    return ir.scatter(x, x, [at], "sum")


@pytest.mark.parametrize("dtype", [braze.float16, braze.bfloat16, braze.int8], ids=str)
def test_narrow_scatters_add(dtype):
    compare(scatter_sum, braze.arange(20).to(dtype), braze.arange(20) % 3)


@pytest.mark.parametrize("name", ["transpose", "rows in a loop", "ordered scatter", "batched product"])
def test_kernels_with_64_bit_offsets(name, monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_32_BIT_COUNT", 0)
    realize.forget_plans()
    compare_on_noise(*CASES[name])
    realize.forget_plans()


NOT_ON_BOOLEANS = "neg sub quotient fmod shift_left shift_right"
BINARY = """add sub mul div maximum minimum quotient fmod eq ne lt le bitwise_and bitwise_or bitwise_xor
    shift_left shift_right copysign pow hypot nextafter atan2"""


@composite
def every_primitive(x: Value, y: Value) -> list[Value]:
    unsuited = {"integer" if x.dtype.is_floating_point else "float"}
    skipped = ["philox", *NOT_ON_BOOLEANS.split() * (x.dtype is dtypes.bool_)]
    return [
        primitive(x, y) if name in BINARY.split() else primitive(x)
        for name, primitive in vars(elementwise).items()
        if isinstance(primitive, elementwise.Elementwise)
        and primitive.takes not in unsuited
        and name not in skipped
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint8", "int64", "bool"])
def test_every_primitive_matches_the_cpu(dtype):
    floats = [-np.inf, -2.5, -1.0, -0.0, 0.3, 1.0, 7.0, np.inf, np.nan]
    values = np.array(floats if "float" in dtype else [-128, -7, -1, 1, 2, 7, 8, 64, 127])
    values = values > 0 if dtype == "bool" else values.astype(dtype)
    compare(every_primitive, *(braze.tensor(grid.ravel()) for grid in np.meshgrid(values, values)))


def test_deterministic_scatters_take_writes_in_order():
    x, at = braze.tensor(np.random.default_rng(0).standard_normal((40, 3), np.float32)), braze.arange(40) % 2
    braze.use_deterministic_algorithms(True)
    try:
        added = braze.zeros(2, 3, device="cuda").index_add(0, at.cuda(), x.cuda()).tolist()
        copied = braze.zeros(2, 3, device="cuda").index_copy(0, at.cuda(), x.cuda()).tolist()
    finally:
        braze.use_deterministic_algorithms(False)
    assert added == np.cumsum(x.numpy().reshape(20, 2, 3), 0)[-1].tolist()
    assert copied == x[-2:].tolist()


def test_copies_keep_every_dtype():
    for dtype in dtypes.ALL:
        host = braze.tensor(np.arange(24).reshape(2, 3, 4), dtype=dtype)
        moved = host.cuda()
        assert (moved.device, moved.dtype, moved.tolist()) == (braze.device("cuda:0"), dtype, host.tolist())
    assert moved[:, 1:, ::2].cpu().tolist() == host[:, 1:, ::2].tolist()
    assert braze.zeros(0, 3).cuda().sum(0).tolist() == [0, 0, 0]


def test_a_copy_to_the_gpu_does_not_see_later_writes():
    array = np.ones(5, np.float32)
    moved = braze.from_numpy(array).cuda()
    array[:] = 2
    assert moved.tolist() == [1] * 5


def test_mixing_devices_raises_at_the_call():
    with pytest.raises(RuntimeError, match="same device.*cuda:0 and cpu"):
        braze.ones(3, device="cuda") + braze.ones(3)
    assert (braze.ones(2, device="cuda") * braze.tensor(3.0)).tolist() == [3, 3]
    with pytest.raises(TypeError, match="cpu"):
        braze.ones(2, device="cuda").numpy()


def train(device, steps=8):
    """Yield each loss. The rate and the batch's offset change on every step."""
    braze.manual_seed(0)
    model = nn.Sequential(nn.Embedding(9, 20), nn.GELU(), nn.Linear(20, 9))
    optimizer, tokens = braze.optim.Adam(model.to(device).parameters()), braze.randint(9, (100,)).to(device)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.01 * (step + 1)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(tokens[step : step + 32]), tokens[step + 1 : step + 33])
        loss.backward()
        optimizer.step()
        yield loss.item()


def test_training_matches_the_cpu():
    np.testing.assert_allclose(list(train("cuda")), list(train("cpu")), rtol=1e-4)


def test_changing_sizes_share_a_plan():
    for length in (3, 4, 17, 70):
        built = braze.debug.counters().plans_built
        compare_on_noise(lambda x: (x @ x.T / 20).softmax(1)[2:].cumsum(1), (length, 20))
    assert braze.debug.counters().plans_built == built


@pytest.mark.usefixtures("tier")
def test_a_bad_index_raises_and_writes_nothing():
    table, index = braze.ones(4).cuda(), braze.tensor([1, 7], device="cuda")
    with pytest.raises(IndexError, match=r"index 7 is out of bounds.*test_device.py:\d+"):
        table[index].tolist()
    table[index] = 5.0
    with pytest.raises(IndexError, match="index 7"):
        table.tolist()
    assert table.tolist() == [1, 1, 1, 1]


@pytest.mark.usefixtures("tier")
@pytest.mark.parametrize(
    ("optimize", "good"), [(braze.optim.Adam, 2), (partial(braze.optim.SGD, momentum=0.9), 0)]
)
def test_a_bad_batch_undoes_its_step_and_those_that_ran_ahead(optimize, good):
    def trained(device, ahead):
        table, bias = (x.to(device).requires_grad_() for x in (braze.arange(8.0).view(4, 2), braze.ones(2)))
        optimizer = optimize([table, bias], 0.1)

        def step(batch):
            optimizer.zero_grad()
            rows = nn.functional.embedding(braze.tensor(batch).to(device), table)
            (rows.square().sum() + bias.square().sum()).backward()
            optimizer.step()

        for _ in range(good):
            step([0, 1])
        with pytest.raises(IndexError, match="9") if ahead else contextlib.nullcontext():
            for batch in ahead:
                step(batch)
            table.tolist()
        step([2, 1])
        return [*table.flatten().tolist(), *bias.tolist()]

    np.testing.assert_allclose(trained("cuda", [[3, 9], [1, 3], [0, 0]]), trained("cpu", []), 1e-6)


@pytest.mark.usefixtures("tier")
def test_work_that_does_not_depend_on_a_failed_check_keeps_its_values():
    spent, square = (braze.arange(4.0).cuda() * 2).realize(), braze.eye(2).cuda()
    bad = spent[braze.tensor([5], device="cuda")].realize()
    later = (spent + 1).sort(descending=True)
    del spent  # So its buffer may be written over.
    with pytest.raises(IndexError, match="index 5"):
        inverse = (square * 2).inverse()
        braze.realize(inverse, *later)
        braze.cuda.synchronize()
    assert later.values.tolist() == [7, 5, 3, 1] and later.indices.tolist() == [3, 2, 1, 0]
    with pytest.raises(IndexError, match="index 5"):
        bad.tolist()


def test_host_steps_run_between_kernels():
    assert ((braze.tensor([[2.0, 0.0], [0.0, 1.0]], device="cuda") * 2).inverse() + 1).tolist() == [
        [1.25, 1],
        [1, 1.5],
    ]


ORDERINGS = {
    "short": (lambda x: x.sort(dim=0, stable=True), (37, 3)),
    "long": (lambda x: x.sort(descending=True, stable=True), (2, 300)),
    "top": (lambda x: x.topk(5).values, (700,)),
    "median": (lambda x: x.median(1).values, (3, 9)),
    "nonzero": (lambda x: (x > 0).nonzero(), (3, 1500)),
}


@pytest.mark.parametrize("name", ORDERINGS)
def test_ordering_runs_in_kernels(name):
    function, shape = ORDERINGS[name]
    values = np.random.default_rng(0).standard_normal(shape, np.float32).round(1)
    values.flat[[3, -2]] = np.nan if name != "top" else np.inf
    before = braze.debug.counters().host_calls
    compare(function, braze.tensor(values))
    assert braze.debug.counters().host_calls == before


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda x: braze.poisson(x * 3), stats.poisson(3)),
        (lambda x: braze.poisson(x * 70), stats.poisson(70)),
        (lambda x: braze.binomial(x * 12, x * 0.8), stats.binom(12, 0.8)),
        (lambda x: braze.binomial(x * 300, x * 0.3), stats.binom(300, 0.3)),
        (lambda x: braze.binomial(x.double() * 1e14, x.double() * 3e-14), stats.poisson(3)),
        (lambda x: braze.distributions.Gamma(x * 0.4, x).sample(), stats.gamma(0.4)),
        (lambda x: braze.distributions.Gamma(x * 6, x).sample(), stats.gamma(6)),
    ],
)
def test_draws_by_rejection_follow_their_laws(draw, law):
    braze.cuda.manual_seed(1)
    drawn, points = draw(braze.ones(2048).cuda()).cpu().numpy(), law.ppf(np.linspace(0.02, 0.98, 25))
    # Kolmogorov's bound for one chance in a thousand.
    assert np.abs((drawn[:, None] <= points).mean(0) - law.cdf(points)).max() < 1.95 / 2048**0.5


def test_permutations_and_wide_integers():
    order = braze.randperm(100, device="cuda").tolist()
    assert sorted(order) == list(range(100)) != order
    words = braze.empty(500, dtype=braze.int64, device="cuda")
    assert 0 <= words.random_().min() < 1 << 60 and words.max() > 7 << 60
    assert -3 << 61 <= words.random_(-3 << 61, 3 << 61).min() < -5 << 60 < 5 << 60 < words.max() < 3 << 61


def test_pinned_memory_stays_pinned_and_a_loader_gives_it():
    pinned = braze.zeros(2, 3, pin_memory=True)
    pinned.copy_(braze.ones(2, 3, device="cuda"), non_blocking=True)
    assert pinned.is_pinned() and pinned[1].is_pinned() and not (pinned + 1).is_pinned()
    assert (
        pinned.cuda(non_blocking=True).tolist()
        == pinned.T.cuda(non_blocking=True).T.tolist()
        == [[1] * 3] * 2
    )
    (batch,) = braze.utils.data.DataLoader([{"x": braze.ones(2), "name": "a"}], pin_memory=True)
    assert batch["x"].is_pinned() and batch["name"] == ["a"]


def test_random_numbers_come_from_kernels():
    def draws():
        braze.cuda.manual_seed(5)
        mask = nn.functional.dropout(braze.ones(4000, device="cuda"), 0.25)
        uniform, normal = braze.rand(4000, device="cuda"), braze.randn(4000, device="cuda")
        return braze.stack([uniform, normal, braze.randint(2, 9, (4000,), device="cuda"), mask]).cpu().numpy()

    before = braze.debug.counters().host_calls
    first = draws()
    assert braze.debug.counters().host_calls == before
    np.testing.assert_array_equal(first, draws())
    np.testing.assert_allclose(first.mean(1), [0.5, 0, 5, 1], atol=0.1)
    np.testing.assert_allclose(first.var(1), [1 / 12, 1, 4, 1 / 3], rtol=0.1)
    assert braze.rand(8, device="cuda").tolist() != braze.rand(8, device="cuda").tolist()


def foreign(tensor, **changes):
    return SimpleNamespace(tensor=tensor, __cuda_array_interface__=tensor.__cuda_array_interface__ | changes)


def test_memory_is_shared_through_dlpack_and_the_array_interface():
    x = braze.arange(8.0).cuda()
    whole = braze.from_dlpack(x.__dlpack__(max_version=(1, 0)))
    odd = braze.as_tensor(foreign(x[1::2], stream=1))
    earlier = whole * 2
    odd.neg_()
    assert x.__dlpack_device__() == (2, 0) and odd.is_cuda and whole.data_ptr() == x.data_ptr()
    assert x.tolist() == whole.tolist() == [0, -1, 2, -3, 4, -5, 6, -7]
    assert earlier.tolist() == [0, 2, 4, 6, 8, 10, 12, 14]


def test_dlpack_copies_to_the_host_only_when_allowed():
    x = braze.arange(8.0).cuda()
    assert braze.from_dlpack(x.__dlpack__(dl_device=(1, 0))).numpy().tolist() == x.tolist()
    with pytest.raises(BufferError, match="cannot export"):
        x.__dlpack__(dl_device=(1, 0), copy=False)


def test_dlpack_imports_copy_only_when_allowed():
    array = np.arange(3.0)
    array.flags.writeable = False
    producer = SimpleNamespace(__dlpack__=array.__dlpack__)
    assert braze.from_dlpack(producer, device="cuda").add_(1).tolist() == [1, 2, 3]
    assert array.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="needs a copy"):
        braze.from_dlpack(braze.ones(2).__dlpack__(), device="cuda", copy=False)


def test_a_later_major_version_of_dlpack_is_refused():
    capsule = braze.ones(2).cuda().__dlpack__(max_version=(1, 0))
    major = ctypes.c_uint32.from_address(dlpack._pointer(capsule, dlpack.VERSIONED))
    major.value = 2
    with pytest.raises(BufferError, match="DLPack 1, not 2"):
        braze.from_dlpack(capsule)


def test_memory_that_cannot_be_shared_is_refused():
    x = braze.arange(8.0).cuda()
    address = x.data_ptr()
    for error, complaint, changes in [
        (TypeError, "read-only", {"data": (address, True)}),
        (ValueError, "multiple of its element size", {"data": (address + 1, False)}),
        (ValueError, "stream 0", {"stream": 0}),
        (NotImplementedError, "masked", {"mask": x}),
    ]:
        with pytest.raises(error, match=complaint):
            braze.as_tensor(foreign(x, **changes))
    with pytest.raises(ValueError, match="stream 0"):
        x.__dlpack__(stream=0)


def test_memory_statistics():
    gc.collect()
    braze.cuda.synchronize()
    braze.cuda.empty_cache()
    braze.cuda.reset_peak_memory_stats()
    allocated, reserved, size = braze.cuda.memory_allocated(), braze.cuda.memory_reserved(), 32 << 20
    x = braze.from_numpy(np.zeros(size, np.uint8)).cuda()
    assert braze.cuda.memory_allocated() == allocated + size
    del x
    assert (braze.cuda.memory_allocated(), braze.cuda.max_memory_allocated()) == (allocated, allocated + size)
    assert braze.cuda.memory_reserved() == reserved + size
    braze.cuda.empty_cache()
    assert braze.cuda.memory_reserved() == reserved


def test_a_tensor_larger_than_the_gpu_leaves_the_process_usable():
    with pytest.raises(braze.cuda.OutOfMemoryError, match=r"Tried to allocate 1048576\.00 MiB"):
        braze.ones(1 << 38, device="cuda").realize()
    assert braze.ones(2, device="cuda").tolist() == [1, 1]


def test_events_time_the_pending_work():
    begin, end = braze.cuda.Event(enable_timing=True), braze.cuda.Event(enable_timing=True)
    x = braze.ones(8).cuda()
    begin.record()
    y = x * 2
    end.record()
    end.synchronize()
    assert end.query() and begin.elapsed_time(end) > 0 and y.tolist() == [2] * 8


def test_work_on_a_side_stream_is_ordered_with_the_rest():
    x, side, main = braze.ones(8).cuda(), braze.cuda.Stream(), braze.cuda.current_stream()
    side.wait_stream(main)
    with braze.cuda.stream(side):
        y = x * 2
        assert braze.cuda.current_stream() is side
    main.wait_event(side.record_event())
    main.synchronize()
    assert braze.cuda.current_stream() is main is braze.cuda.default_stream() and y.tolist() == [2] * 8


def test_every_gpus_random_state_is_restored():
    states, first = braze.cuda.get_rng_state_all(), braze.cuda.initial_seed()
    braze.cuda.seed_all()
    assert braze.cuda.initial_seed() != first
    braze.cuda.set_rng_state_all(states)
    assert braze.cuda.initial_seed() == first


def test_threads_share_a_gpu():
    def work(number):
        return (braze.full((8,), float(number)).cuda() * 2).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(24))) == [[2 * number] * 8 for number in range(24)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_keeps_the_cpu_and_is_refused_the_gpu():
    def child():
        total = braze.zeros(1)
        for _ in range(3 * realize.PENDING_NODES):  # Long enough to settle whatever is pending.
            total = total + 1
        assert total.item() == 3 * realize.PENDING_NODES
        with pytest.raises(RuntimeError, match="'spawn'"):
            pending.tolist()

    pending = braze.ones(8).cuda() * 2
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0 and pending.tolist() == [2] * 8

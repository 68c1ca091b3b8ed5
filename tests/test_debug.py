"""Explanations, the recompile warning, benchmarks, kernel checks and anomaly detection."""

import dataclasses
import inspect
import re
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import braze
from braze import debug, nn
from braze.core.backward import engine
from braze.core.tensor.tape import Entry
from braze.ir.passes import pipeline
from braze.runtime import completion, realize, rebuilds, settings
from braze.runtime.lazy import Node
from tests import processes

F = nn.functional
pytestmark = pytest.mark.skipif(settings.backend != "llvm", reason="it looks at the LLVM backend's kernels")


@pytest.fixture(autouse=True)
def fresh_start():
    realize.settle()
    realize.forget_plans()
    braze.manual_seed(0)


def here(offset=0):
    """The caller's line, or one near it."""
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + offset}"


def random(*shape):
    return braze.randn(*shape).realize()


REFUSALS = {
    "reads its operands from memory": lambda x: x.exp() @ x,
    "only elementwise work can follow": lambda x: (x @ x).sum(1),
    "scan kernels have loops of their own": lambda x: x.cumsum(0).sum(),
    "a host step runs in NumPy": lambda x: braze.linalg.svdvals(x + 1) * 2,
    "routine": lambda x: (x + 1).sort().values * 2,
    "put together in pieces": lambda x: braze.cat([x.exp(), x.sin()]).sum(1),
    "cut in two": lambda x: x.expand(1024, 16, 16).exp().sum(),
    "do not visit the same elements": lambda x: x.sum(0).expand(16, 16) @ x + x.sum(0)[:, None].sum(0),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_says_why_two_calls_did_not_fuse(reason):
    result, before = REFUSALS[reason](random(16, 16)), debug.counters()
    assert re.search(rf"is not fused with .* of (kernel|host|routine) \d+: .*{reason}", debug.explain(result))
    assert debug.counters().kernels_launched == before.kernels_launched


def test_one_kernel_needs_no_excuse():
    x = random(16, 16)
    assert debug.explain((x * 2).exp().softmax(1)) == "kernel 0, reduce: mul + exp + softmax"
    assert debug.explain(x) == "Nothing is pending."


@pytest.mark.usefixtures("fused")
def test_each_kernel_has_its_calls_and_their_lines():
    x, w = random(2, 8, 12, 12), random(8, 8, 3, 3)
    with debug.trace() as trace:
        first = here(1)
        y = F.conv2d(x, w)
        y = F.conv2d(y, w)
        y = y.relu()
        y = y.flatten(2)
        y = (y @ y.mT).softmax(-1) @ y
        y = y.sum()
    lines = [{int(line.split(":")[1]) - int(first.split(":")[1]) for line in x.lines} for x in trace.kernels]
    found = [(x.name, own) for x, own in zip(trace.kernels, lines) if x.form in ("dot", "attention")]
    assert found == [("conv2d", {0}), ("conv2d", {1}), ("matmul + softmax", {4})]
    assert [2 in own for own in lines] == ["relu" in x.name for x in trace.kernels] != [False] * len(lines)
    assert (trace.kernels[-1].name, lines[-1]) == ("sum", {5})


def test_the_halves_of_a_split_reduction_and_the_pieces_of_a_concat_have_their_own_calls():
    x = random(1 << 18)
    with debug.trace() as trace:
        x.exp().sum().sqrt().realize()
        braze.cat([x[:9].sin(), (x[:5] * 2).realize().cos()]).realize()
    assert [kernel.name for kernel in trace.kernels] == [
        "exp + sum",
        "sum + sqrt",
        "mul",
        "sin + cat",
        "cos + cat",
    ]


def test_what_a_pass_makes_belongs_to_the_call_it_replaces_and_not_to_its_readers():
    row = random(1, 1, 64) @ random(64, 300)  # It becomes a reduction.
    assert debug.explain(row, row.argmax()).startswith("kernel 0, reduce: matmul\n")


def test_a_gradient_has_the_line_of_its_forward_call():
    x = random(8, 8).requires_grad_()
    with debug.trace() as trace:
        product, forward = x @ x.detach().exp(), here()
        product.sum().backward()
    (kernel,) = [x for x in trace.kernels if x.form == "dot" and "matmul_backward" in x.name]
    assert (forward, True, True) in kernel.places
    assert all(not place.backward for x in trace.kernels if x.name == "matmul" for place in x.places)


def test_work_and_traffic_follow_the_sizes_of_each_run():
    w = random(24, 40)
    inputs = [random(rows, 24) for rows in (8, 16, 32)]
    with debug.trace() as trace:
        for x in inputs:
            (x @ w).realize()
        (inputs[2][:, :4] + 1).realize()
    assert [sample.flops for x in trace.kernels[:2] for sample in x.recent] == [
        2 * n * 24 * 40 for n in (8, 16, 32)
    ]
    assert trace.kernels[2].typical[1:] == (0, 2 * 32 * 4 * 4)


def accumulate_twice(x):
    x.requires_grad_()
    for _ in range(2):
        x.sin().sum().backward()


def long_chain(x):
    for _ in range(2 * realize.PENDING_NODES + 1):
        x = x.neg()


def optimize(x):
    x.requires_grad_().sum().backward()
    braze.optim.SGD([x], 0.1).step()


FORCERS = {
    "item() reads the values": lambda x: x.sum().item(),
    "__repr__() reads the values": lambda x: repr(x + 1),
    "__bool__() reads the values": lambda x: bool(x.sum() > 0),
    "nonzero() reads the values": lambda x: (x > 0).nonzero(),
    "numpy() hands out the tensor's memory": lambda x: (x + 1).numpy(),
    "realize() asks for the values": lambda x: (x + 1).realize(),
    "a write to shared memory cannot wait": lambda x: braze.from_numpy(np.ones(4, "f")).mul_(2),
    "a call reads shared memory": lambda x: braze.from_numpy(np.ones(1 << 20, "f")).sum(),
    "backward() first computes the previous backward pass": accumulate_twice,
    "many calls were pending": long_chain,
    "an optimizer's step computes": optimize,
}


@pytest.mark.parametrize("cause", FORCERS)
def test_says_what_forced_a_realize(cause):
    x = random(4)
    with debug.trace() as trace:
        FORCERS[cause](x)
    assert re.match(rf"{re.escape(__file__)}:\d+: \d+ realizes?, because {re.escape(cause)}", trace.explain())


CHANGES = {
    r"an input of sin \(.*\) changed from float32\[4, 4\] to float32\[6, 4\]": lambda x, again: (
        random(6 if again else 4, 4)
    ).sin(),
    r"an input of sin .* changed from float32\[4, 4\] to float64\[4, 4\]": lambda x, again: (
        braze.tensor(x.tolist(), dtype=braze.float64) if again else x
    ).sin(),
    r"a fixed argument of cumsum .* changed from 0 to 1": lambda x, again: x.cumsum(int(again)),
    r"cos .* took the place of sin": lambda x, again: x.cos() if again else x.sin(),
    r"the number of calls changed from 1 to 2": lambda x, again: x.sin().sin() if again else x.sin(),
    r"an input of cumsum .* is viewed or laid out in another way": lambda x, again: (
        x.T if again else x
    ).cumsum(0),
    r"an input of float32\[4, 4\] may now be overwritten": lambda x, again: (
        random(4, 4) if again else x
    ).sin(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_says_what_changed_when_a_plan_is_rebuilt(change):
    x, kept = random(4, 4), []
    with debug.trace() as trace:
        for again in (False, True):
            kept.append(CHANGES[change](x, again))
            kept[-1].realize()
    *_, reason = [build.reason for own in trace.realizes.values() for _, build in own.builds]
    assert re.fullmatch(change, reason), reason


def test_a_loop_that_keeps_compiling_warns_once(monkeypatch, tier):
    monkeypatch.setattr(rebuilds, "FORMS_OF_A_CALL", 1)
    monkeypatch.setattr(rebuilds, "_warned", set())
    monkeypatch.setattr(rebuilds, "BUILDS_BEFORE_WARNING", 4)
    x = random(8)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for decimals in range(1, 8):
            line, _ = here(), x.round(decimals=decimals).tolist()
    (warning,) = caught
    assert warning.category is debug.RecompileWarning and f"{warning.filename}:{warning.lineno}" == line
    assert re.search(r"4 plans.* fixed argument of round .* from 3 to 4", str(warning.message))


@pytest.mark.filterwarnings("error")
def test_changing_sizes_and_numbers_and_unlike_work_do_not_warn():
    for step in range(3 * rebuilds.BUILDS_BEFORE_WARNING):
        assert (braze.ones(step + 1, 40 - step % 7) * step).sum().item() == (step + 1) * (
            40 - step % 7
        ) * step
    x = random(4)
    names = "sin cos tan exp neg abs tanh floor ceil sinh cosh atan erf sign sigmoid relu square trunc"
    for name in names.split():
        getattr(x, name)().realize()


def traced_elsewhere(device):
    from braze import debug
    from braze.backends import disk_cache

    if device == "cuda":
        from tests.gpu import stand_in_driver

        stand_in_driver.Driver().install()
    x = braze.arange(32.0, device=device).view(4, 8).realize()
    with debug.trace() as trace, debug.check_kernels() as checks:
        total = x.cumsum(1).sum().item()
    page = trace.report(disk_cache.directory() / "out.html").read_text()
    print(total, checks.checked, [x.name for x in trace.kernels], "@triton.jit" in page, ".version" in page)


@pytest.mark.parametrize(
    ("backend", "device", "seen"),
    [
        ("reference", "cpu", "0 [] False False"),
        ("triton-interpreter", "cpu", "2 ['cumsum', 'sum'] True True"),
        ("llvm", "cuda", "2 ['cumsum', 'sum'] True True"),
    ],
)
def test_the_tools_work_on_the_other_backends(backend, device, seen, tmp_path):
    """The GPU is the stand-in driver, which runs kernels on Triton's interpreter."""
    root = Path(__file__).parent.parent
    output = processes.run(
        traced_elsewhere, device, BRAZE_BACKEND=backend, BRAZE_CACHE_DIR=tmp_path, PYTHONPATH=root
    )
    assert output == f"2064.0 {seen}\n"


def test_nothing_is_left_behind_by_a_trace():
    with pytest.raises(KeyError), debug.trace(), debug.check_kernels(), braze.autograd.detect_anomaly():
        assert realize.run_job is not completion.run
        raise KeyError
    assert realize.run_job is completion.run and engine.traced_step is None and not rebuilds.listeners
    assert "__init__" not in vars(Node) and "__init__" not in vars(Entry)


def training_losses(steps=3):
    braze.manual_seed(1)
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
    optimizer, x, y = braze.optim.Adam(model.parameters(), 0.1), random(12, 8), braze.randint(4, (12,))
    losses = []
    for _ in range(steps):
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def test_tracing_runs_the_same_plans_to_the_same_results():
    expected, start = training_losses(), debug.counters()
    assert training_losses() == expected
    middle = debug.counters()
    with debug.trace(), debug.check_kernels() as checks:
        assert training_losses() == expected
    end = debug.counters()
    assert (end.plans_built, end.kernels_compiled) == (middle.plans_built, middle.kernels_compiled)
    assert checks.checked == end.kernels_launched - middle.kernels_launched
    assert checks.checked == middle.kernels_launched - start.kernels_launched


@pytest.mark.usefixtures("fused")
def test_a_late_error_and_other_threads_behave_as_usual_under_a_trace():
    x, results = random(4), []
    with debug.trace() as trace:
        with pytest.raises(IndexError, match="index 7 is out of bounds"):
            x[braze.arange(8)].tolist()
        thread = threading.Thread(target=lambda: results.append((x - x).sum().item()))
        thread.start()
        thread.join()
    assert results == [0] and trace.kernels[-1].name == "sub + sum"


def test_a_benchmark_computes_results_and_writes_but_not_its_arguments():
    total, calls = braze.zeros(()).realize(), []

    def work(x):
        calls.append(None)
        total.add_(1)
        return {"product": [x @ x]}

    result = debug.benchmark(work, braze.rand(32, 32).exp(), seconds=0)
    assert sorted(x.name for x in result.kernels) == ["add", "matmul"]
    assert all(x.runs == result.traced_calls for x in result.kernels)
    assert debug.explain(total) == "Nothing is pending." and total.item() == len(calls)
    assert result.first > 0 and len(result.times) == 3 and result.plans_built == 0
    assert re.search(r"first call: .*\nsteady: .*GFLOP/s +matmul \(test_debug.py", repr(result), re.DOTALL)


def test_a_benchmark_computes_a_large_cheap_value_that_is_only_stored_away():
    x, kept = random(1 << 16), {}
    result = debug.benchmark(lambda: kept.update(y=x + 1), seconds=0)
    assert [kernel.name for kernel in result.kernels] == ["add"]


def test_a_benchmark_owns_up_to_compiling_and_refuses_bad_arguments():
    x, decimals = random(8), iter(range(1, 20))
    with warnings.catch_warnings(action="ignore"):
        assert "built 3 plans" in repr(debug.benchmark(lambda: x.round(decimals=next(decimals)), seconds=0))
    with pytest.raises(TypeError, match="expected a function"):
        debug.benchmark(x + 1)
    with pytest.raises(ValueError, match="seconds"):
        debug.benchmark(print, seconds=float("nan"))


@pytest.fixture
def faulty(monkeypatch, tmp_path):
    """Whatever is built with a fault is kept out of the real caches."""
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path))
    yield monkeypatch
    realize.forget_plans()


def test_the_check_names_the_first_kernel_with_wrong_code(faulty):
    from braze.runtime.cpu import kernels

    def miscompile(kernel, plan, compile=kernels.kernel_code):
        code = compile(kernel, plan)
        return dataclasses.replace(code, text=code.text.replace(" fsub ", " fadd "))

    faulty.setattr(kernels, "kernel_code", miscompile)
    x, state = random(16, 16), random(16, 16)
    with pytest.raises(debug.KernelMismatch) as caught, debug.check_kernels():
        y = x.cumsum(0)
        # The fault changes one element of 256, and by a part in ten thousand.
        y, line = y - braze.eye(16).flip(0).tril().triu(-1) * y * 5e-5, here()
        state.copy_(y.cumsum(1) - 1)
        braze.realize(y, state)
    assert re.match(
        rf"kernel \d \(.*sub.*, from .*{re.escape(line)}.*\) differs .* in 1 elements", str(caught.value)
    )
    assert "at [8, 7]" in str(caught.value)
    assert debug.explain(state) == "Nothing is pending."


def test_the_check_finds_a_fault_in_a_pass(faulty):
    def misplace(kernel):
        (store,) = kernel.stores
        return dataclasses.replace(kernel, stores=(dataclasses.replace(store, index=80 - store.index),))

    def reverse_last(schedule):
        return dataclasses.replace(schedule, steps=[*schedule.steps[:-1], misplace(schedule.steps[-1])])

    faulty.setattr(pipeline, "order", reverse_last)
    x = random(9, 9)
    with pytest.raises(debug.KernelMismatch, match=r"kernel 1 \(exp.* in 80 elements"), debug.check_kernels():
        x.cumsum(0).exp().realize()


def convolve(x):
    weight = random(64, 64, 3, 3).requires_grad_()
    image = x.view(1, 64, 8, 8).expand(4, -1, -1, -1).repeat(1, 1, 2, 2)
    F.conv2d(F.conv2d(image, weight, padding=1).relu(), weight[:, :32], stride=2, groups=2).sum().backward()
    return weight.grad


def attend(x):
    x = x.view(1, 2, 32, 64).bfloat16().requires_grad_()
    F.scaled_dot_product_attention(x, x, x, is_causal=True).square().sum().backward()
    return x.grad


def with_packed_weights(x):
    layer = nn.Linear(64, 100)
    braze.realize(*layer.parameters())
    with braze.no_grad():
        return [layer(x[:rows]).argmax(1).realize() for rows in (5, 9, 12)][-1]


ROUNDING = {
    "cancellation": lambda x: ((x + 1000) @ (x - x.mean(0)).realize()).reciprocal(),
    "tipped comparison": lambda x: (x.sum(1) - x.flip(1).double().sum(1).float().realize() > 0).long(),
    "not finite": lambda x: (x.log() + 1 / x.relu()).sum(0),
    "convolution": convolve,
    "attention": attend,
    "packed weights and symbols": with_packed_weights,
}


@pytest.mark.parametrize("name", ROUNDING)
def test_the_check_allows_for_rounding(name):
    x = random(64, 64)
    with debug.check_kernels() as checks:
        ROUNDING[name](x).realize()
    assert checks.checked > 0


def test_the_check_is_not_misled_when_its_own_nudges_cancel():
    """With two pairs of nudged runs, about one of these steps in forty raises a false alarm."""
    with debug.check_kernels() as checks:
        for _ in range(200):
            layer = nn.Linear(16, 16)
            braze.realize(*layer.parameters())
            layer(braze.rand(8, 16)).tanh().square().sum().backward()
            braze.optim.SGD(layer.parameters(), 0.1).step()
    assert checks.checked >= 600


def test_anomaly_names_the_forward_line_that_made_the_nan():
    x = braze.tensor([-1.0, 4.0], requires_grad=True)
    with braze.autograd.detect_anomaly():
        harmless = (x.detach() * 0 / 0).isnan().sum()
        y, made = (x * 2).log(), here()
        z = y + harmless
        del y
        assert z.isnan().tolist() == [True, False]
        loss, differentiated = z.sin().sum(), here()
        with pytest.raises(RuntimeError, match="'sin_backward' returned nan values in its 0th") as caught:
            loss.backward()
    assert f"The forward call was sin, at {differentiated}\n" in str(caught.value)
    assert f"The first NaN was made by log, at {made}\n    y, made = (x * 2).log()" in str(caught.value)
    assert x.grad is None


@pytest.mark.parametrize("create_graph", [False, True])
def test_anomaly_names_the_call_whose_gradient_made_the_nan(create_graph):
    x = braze.zeros(2, requires_grad=True)
    with braze.autograd.detect_anomaly():
        root, line = x.sqrt(), here()
        with pytest.raises(
            RuntimeError, match=f"first NaN was made by sqrt_backward, at {re.escape(line)}\n"
        ):
            braze.autograd.grad((root * 0).sum(), x, create_graph=create_graph)


def test_anomaly_owns_up_to_what_it_did_not_see():
    x = braze.tensor([float("nan")], requires_grad=True)
    with braze.autograd.detect_anomaly(), pytest.raises(RuntimeError, match="already in an input of exp"):
        x.exp().sum().backward()
    y = x.sin()
    with (
        braze.autograd.detect_anomaly(),
        pytest.raises(RuntimeError, match="before anomaly detection was on"),
    ):
        y.backward()


def test_anomaly_adds_the_forward_line_to_other_errors_and_can_skip_nan():
    x = braze.zeros(2, requires_grad=True)
    with braze.autograd.detect_anomaly(check_nan=False):
        assert braze.is_anomaly_enabled() and not braze.is_anomaly_check_nan_enabled()
        (x.sqrt() * 0).sum().backward()
        y, line = x.exp(), here()
        with pytest.raises(RuntimeError, match="inplace") as caught:
            y.add_(1).sum().backward()
    assert line in caught.value.__notes__[0] and x.grad.isnan().all() and not braze.is_anomaly_enabled()


@pytest.mark.filterwarnings("error")
def test_anomaly_mode_trains_as_usual():
    expected = training_losses(2)
    with braze.autograd.detect_anomaly():
        assert training_losses(2) == pytest.approx(expected, rel=1e-5)

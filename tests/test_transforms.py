"""Function transforms, gradient checks, checkpointing, mixed precision and test assertions."""

import importlib
import math
import weakref

import numpy as np
import pytest

import braze
from tests.scenarios import leaf, on_both, raised


@on_both
def test_grad(lib):
    grad, x, w = lib.func.grad, leaf(lib, 3).detach(), leaf(lib, 3, seed=1)
    yield grad(lib.sin)(x[0]), grad(grad(lib.sin))(x[0]), grad(lambda a: a * grad(lambda b: a * b)(a))(x[0])
    yield grad(lambda d, y: ((d["a"] * y).sum(), [y * 2]), (0, 1), True)({"a": x, "unused": x}, x)
    yield lib.func.grad_and_value(lambda a, b: (a * b * b).sum(), 1)(x, x)
    grad(lambda a: (a * a * w).sum())(x).sum().backward()
    yield w.grad, grad(lambda a: (a * a).sum())(w)
    with lib.no_grad():
        yield grad(lambda a: (a * a).sum())(w)
    yield raised(grad(lib.sin), x), raised(grad(lib.sum), lib.arange(3)), raised(grad(lib.sum, 1), x)


@on_both
def test_products_and_jacobians(lib):
    x, y = leaf(lib, 3).detach(), leaf(lib, 2, 1, seed=1).detach()

    def function(a, b):
        return a.sin() * b, a.sum()

    result, pull = lib.func.vjp(function, x, y)
    yield result, pull(result), pull(result), lib.func.jvp(function, (x, y), (x, y))
    yield lib.func.jacrev(function, (0, 1))(x, y), lib.func.jacrev(function, has_aux=True)(x, y)
    yield lib.func.jacfwd(function, 1)(x, y), lib.func.hessian(lambda a: (a * a.sum()).sin().sum())(x)
    functional = lib.autograd.functional
    yield functional.jacobian(function, (x, y)), functional.jacobian(lib.exp, leaf(lib, 2), create_graph=True)
    yield functional.vjp(function, (x, y), result), functional.jvp(function, (x, y), (x, y))
    for product in (functional.hvp, functional.vhp):
        yield product(lambda a: (a**3).sum(), x, x)
    yield functional.hessian(lambda a, b: (a * a * b).sum(), (x, y))
    yield (
        raised(functional.jacobian, lambda a, b: a * 2, (x, y), strict=True),
        raised(functional.vjp, lib.exp, x),
    )


@on_both
def test_vectors_must_have_the_structure_of_their_partners(lib):
    x = leaf(lib, 2).detach()
    ordered, swapped = {"a": x, "b": 3 * x}, {"b": 3 * x, "a": x}
    pull = lib.func.vjp(lambda a: {"a": a, "b": 2 * a}, x)[1]

    def push(tangents):
        return lib.func.jvp(lambda d: d["a"] * 2 + d["b"], (ordered,), (tangents,))

    yield pull(ordered), push(ordered), raised(pull, swapped), raised(push, swapped)


@on_both
def test_a_custom_function_differentiates_its_keywords(lib):
    class Product(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x, offset=1.0, y=None, spare=None):
            ctx.save_for_backward(x, y)
            return x * y + offset

        @staticmethod
        def backward(ctx, gradient):
            x, y = ctx.saved_tensors
            return gradient * y, None, gradient * x

    class Scaled(lib.autograd.Function):
        @staticmethod
        def forward(x, scale=2.0):
            return x * scale

        @staticmethod
        def setup_context(ctx, inputs, output):
            _, ctx.scale = inputs

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.scale, None

    x, y = leaf(lib, 2), leaf(lib, 2, seed=1)
    for result in (Product.apply(y=y, x=x, offset=0.5), Scaled.apply(x) + Scaled.apply(scale=3.0, x=y)):
        yield result, lib.autograd.grad(result.sum(), (x, y))
    yield raised(Product.apply, x, 0.5, y, other=1), raised(Product.apply, y=y)


@on_both
def test_materialized_gradients_can_be_differentiated_again(lib):
    x, y = leaf(lib, 2), leaf(lib, 2, seed=1)
    for create_graph in (False, True):
        yield lib.autograd.grad((x * x).sum(), (x, y), create_graph=create_graph, materialize_grads=True)
    yield raised(lib.autograd.grad, x.sum(), y, allow_unused=False, materialize_grads=True)


@on_both
def test_vmap(lib):
    vmap, x, w = lib.func.vmap, leaf(lib, 3, 2), leaf(lib, 2, seed=1).detach()
    per_sample = vmap(lib.func.grad(lambda weights, row: (weights["w"] * row).sum().sin()), (None, 0))
    yield per_sample({"w": w}, x.detach())
    result = vmap(lambda column, n: (column.cumsum(0) * n, column.sum()), (1, None), (1, 0))(x, 2)
    yield (
        result,
        lib.autograd.grad(result[0].sum(), x),
        raised(vmap(lib.add), x, w),
        raised(vmap(lib.sin, 2), x),
    )


@on_both
def test_vmap_draws_only_if_allowed(lib):
    x = lib.zeros(3, 2000)
    for draw in (lib.rand_like, lib.randn_like, lib.nn.functional.dropout, lambda row: lib.poisson(row + 20)):
        yield raised(lib.vmap(draw), x), raised(lib.vmap(lib.vmap(draw, randomness="different")), x[None])
    rows = lib.vmap(lib.rand_like, randomness="different")(x)
    yield rows[0].equal(rows[1]), lib.rand(2).shape


@on_both
def test_functional_call(lib):
    model = lib.nn.Sequential(lib.nn.Linear(2, 2), lib.nn.Tanh(), lib.nn.Linear(2, 2))
    model[2].weight = model[0].weight
    x, call = lib.ones(1, 2), lib.func.functional_call
    halved = {name: p.detach() / 2 for name, p in model.named_parameters()}
    yield lib.func.grad(lambda weights: call(model, weights, x).sum())(halved)
    yield call(model, halved, (x,), tie_weights=False), raised(call, model, halved, lib.ones(3))
    yield model(x), raised(call, model, {}, x, strict=True)


@on_both
def test_gradcheck(lib):
    class Wrong(lib.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * x)
        backward = staticmethod(lambda ctx, g: g * 2)

    class FirstOrderOnly(lib.autograd.Function):
        forward = staticmethod(lambda ctx, x: (ctx.save_for_backward(x), x * x)[1])
        backward = staticmethod(lambda ctx, g: g * 2 * ctx.saved_tensors[0].detach())

    x, y = leaf(lib, 2, 2, dtype=lib.float64), leaf(lib, 2, dtype=lib.float64)
    for check in (lib.autograd.gradcheck, lib.autograd.gradgradcheck):
        yield check(lambda a, b, n: ((a @ b).sin() * n, a.argmax()), (x.t(), y, 3)), x.tolist()
        yield check(FirstOrderOnly.apply, (y,), raise_exception=False)
    yield raised(lib.autograd.gradcheck, Wrong.apply, y), raised(lib.autograd.gradcheck, lib.sin, y.detach())


@on_both
def test_checkpoint(lib):
    module = importlib.import_module(f"{lib.__name__}.utils.checkpoint")
    x, w, runs, hooked = leaf(lib, 4), leaf(lib, 4, seed=1), [], []
    w.register_hook(hooked.append)

    def block(a, scale):
        runs.append(scale)
        return {"out": lib.nn.functional.dropout((a * w).sin(), 0.3).exp() * scale}

    def nested(a):
        return module.checkpoint(block, a.cos(), scale=2, use_reentrant=False)["out"].sigmoid()

    module.checkpoint(block, x * w, scale=3, use_reentrant=False)["out"].sum().backward()
    yield x.grad, w.grad, runs, hooked, lib.rand(1)
    loss = module.checkpoint(nested, x, use_reentrant=False).sum()
    (gradient,) = lib.autograd.grad(loss, x, create_graph=True)
    yield gradient, lib.autograd.grad(gradient.sum(), w)
    layers = [lib.sin, lib.exp, lib.cos, lib.tanh, lib.sin]
    yield lib.autograd.grad(module.checkpoint_sequential(layers, 2, x, use_reentrant=False).sum(), x)


def test_checkpoint_drops_intermediates_and_notices_a_different_second_run():
    watched, operations = [], [braze.sin, braze.exp]

    def block(x):
        middle = x * 2
        watched.append(weakref.ref(middle))
        return operations.pop(0)(middle)

    result = braze.utils.checkpoint.checkpoint(block, leaf(braze, 4), use_reentrant=False)
    assert watched[0]() is None
    with pytest.raises(RuntimeError, match="at first"):
        result.sum().backward()


@on_both(rtol=2e-2, atol=1e-2)
def test_autocast(lib):
    layer, x = lib.nn.Linear(4, 3), leaf(lib, 2, 4)
    with lib.autocast("cpu"):
        hidden = layer(x)
        loss = lib.nn.functional.mse_loss(hidden, lib.ones(2, 3))
        yield hidden, loss, x + 1, x.double() @ x.double().t(), lib.is_autocast_enabled("cpu")
        with lib.autocast("cpu", enabled=False):
            yield layer(x)
        yield x @ x.t()
    yield lib.amp.autocast("cpu", lib.float16)(layer.forward)(x)
    loss.backward()
    yield layer(x), layer.weight.grad, x.grad, raised(lib.autocast, "nonsense")


@on_both
def test_custom_functions_under_autocast(lib):
    seen = []

    class Probe(lib.autograd.Function):
        @staticmethod
        @lib.amp.custom_fwd(device_type="cpu", cast_inputs=lib.float32)
        def forward(ctx, x):
            seen.append((x.element_size(), lib.is_autocast_enabled("cpu")))
            return x * 2

        @staticmethod
        @lib.amp.custom_bwd(device_type="cpu")
        def backward(ctx, g):
            seen.append(lib.is_autocast_enabled("cpu"))
            return g

    with lib.autocast("cpu"):
        Probe.apply(leaf(lib, 2).bfloat16()).sum().backward()
    yield seen


@on_both
def test_grad_scaler(lib):
    w, scaler = leaf(lib, 3), lib.amp.GradScaler("cpu", 8.0, growth_interval=2)
    optimizer = lib.optim.SGD([w], 0.1)
    for step, factor in enumerate([1, 1, math.inf, 1, math.nan, 1]):
        optimizer.zero_grad()
        scaler.scale((w * w).sum() * factor).backward()
        if step % 2:
            scaler.unscale_(optimizer)
            yield w.grad, raised(scaler.unscale_, optimizer)
        scaler.step(optimizer)
        scaler.update()
        yield w, scaler.state_dict()
    resumed, off = lib.amp.GradScaler("cpu"), lib.amp.GradScaler("cpu", enabled=False)
    resumed.load_state_dict(scaler.state_dict())
    yield resumed.get_scale(), off.scale(w) is w, off.state_dict(), off.get_scale()


@on_both
def test_the_older_grad_scaler_is_a_class(lib):
    scaler = lib.cuda.amp.GradScaler(4.0, enabled=False)
    yield isinstance(scaler, lib.cuda.amp.GradScaler | None), isinstance(scaler, lib.amp.GradScaler)


@on_both
def test_assert_close(lib):
    x, nan = lib.tensor([1.0, math.inf]), lib.tensor(math.nan)
    cases = [
        (x, x + 1e-6, {}), (x, x + 1e-4, {}), (x, -x, {}), (x, x + 0.1, {"rtol": 0, "atol": 0.2}),
        (x, x, {"rtol": 1}), (x, x.double(), {}), (x, x.half(), {"check_dtype": False}), (x, x[None], {}),
        (nan, nan, {}), (nan, nan, {"equal_nan": True}), (lib.tensor(2**60), lib.tensor(2**60 + 1), {}),
        ({"a": [x, None]}, {"a": (x, None)}, {}), ({"a": x}, {"b": x}, {}), ([x], [x, x], {}),
        (1.0, 1 + 1e-9, {}), (1, 1.0, {}), (1, 2, {}), (np.ones(2), np.ones(2), {}), (x, np.ones(2), {}),
        (lib.tensor(1.0), 1.0, {}), ("a", "a", {}), (x[:0], x[:0], {}),
    ]  # fmt: skip
    for actual, expected, options in cases:
        yield raised(lib.testing.assert_close, actual, expected, **options)


def test_assert_close_says_where():
    with pytest.raises(
        AssertionError, match=r"(?s)1 / 2 \(50.0%\).*difference: 2.0 at index \(1,\).*\['a'\]"
    ):
        braze.testing.assert_close({"a": braze.tensor([1.0, 2])}, {"a": braze.tensor([1.0, 4])})


def test_tensorboard_writes_tensors(tmp_path):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    with braze.utils.tensorboard.SummaryWriter(tmp_path) as writer:
        writer.add_scalar("loss", braze.tensor(1.5, requires_grad=True) * 2, 7)
        writer.add_histogram("weights", braze.arange(5.0), 7)
    data, records = next(tmp_path.iterdir()).read_bytes(), []
    while data:
        length = int.from_bytes(data[:8], "little")
        records.append(events.Event.FromString(data[12 : 12 + length]))
        data = data[16 + length :]
    scalar, histogram = (record.summary.value[0] for record in records[1:])
    assert (scalar.tag, scalar.simple_value, records[1].step, histogram.histo.sum) == ("loss", 3.0, 7, 10.0)

"""The tape as a user meets it: gradients, hooks, custom functions and errors."""

import gc
import weakref

import pytest
import torch

import braze
from tests import oracle
from tests.operator_table import DIFFERENTIABLE, INPUTS
from tests.scenarios import leaf, on_both, raised


@on_both
def test_accumulation_and_flags(lib):
    x, frozen = leaf(lib, 3), lib.ones(3)
    y = x * frozen
    yield y.is_leaf, x.is_leaf, y.grad_fn is None, (y > 0).requires_grad, y.long().requires_grad
    (y + y * x).sum().backward()
    first = x.grad
    (x * 3).backward(lib.tensor([1.0, 2, 3]))
    yield x.grad, first is x.grad, frozen.grad, y.grad
    with lib.no_grad():
        yield x * 2
        with lib.enable_grad():
            yield x * 2


@on_both
def test_gradients_do_not_share_memory(lib):
    x, y, seed = leaf(lib, 3), leaf(lib, 3), lib.ones(3)
    (x + y).backward(seed)
    x.grad.mul_(5)
    yield x.grad, y.grad, seed


@on_both
def test_mixed_dtypes_and_broadcasts(lib):
    x, y, z = leaf(lib, 3, 1), leaf(lib, 2, dtype=lib.float64), leaf(lib)
    (x * y * z).sum().backward()
    yield x.grad, y.grad, z.grad


@on_both
def test_bad_calls(lib):
    x, unused = leaf(lib, 3), leaf(lib, 3)
    yield raised((x * 2).backward), raised(lib.ones(()).backward), raised((x * 2).backward, lib.ones(2))
    yield raised(lib.autograd.grad, x.sum(), unused), raised(lib.autograd.grad, x.sum(), lib.ones(3))
    yield raised(lib.ones(2, dtype=lib.int64).requires_grad_), raised((x * 2).requires_grad_, False)
    yield raised(setattr, x, "grad", lib.ones(2)), raised(x.numpy), raised(lib.ones(1).register_hook, print)
    yield lib.autograd.grad(x.sum(), [x, unused], allow_unused=True)


@on_both
def test_retain_graph(lib):
    x = leaf(lib, 3)
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    yield x.grad, raised(loss.backward)
    nothing_saved = (x + 1).sum()
    nothing_saved.backward()
    yield raised(nothing_saved.backward), x.grad


@on_both
def test_backward_to_some_inputs(lib):
    x, y = leaf(lib, 3), leaf(lib, 3, seed=1)
    middle = x * y
    (middle * middle).sum().backward(inputs=[y, middle], retain_graph=True)
    yield x.grad, y.grad, middle.grad
    yield lib.autograd.grad([middle.sum(), (middle * x).sum()], [middle, x, x])


@on_both
def test_higher_derivatives(lib):
    x = leaf(lib, 3)
    value = (x.exp() * x.sin() / x).sum()
    for _ in range(3):
        (gradient,) = lib.autograd.grad(value, x, create_graph=True)
        yield gradient
        value = gradient.sum()
    (x**3).sum().backward(create_graph=True)
    yield x.grad, lib.autograd.grad(x.grad.sum(), x)


@on_both
def test_gradient_penalty(lib):
    x, w = leaf(lib, 2, 3), leaf(lib, 3, 2, seed=1)
    (slope,) = lib.autograd.grad((x @ w / 4).tanh().softmax(-1)[:, 0].sum(), x, create_graph=True)
    ((slope.norm(dim=1) - 1) ** 2).mean().backward()
    yield w.grad, x.grad


@on_both
def test_hooks(lib):
    x, seen = leaf(lib, 3), []
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda g: g * 10)
    y.register_hook(lambda g: seen.append(("y", g.tolist())))
    removed = y.register_hook(lambda g: g * 0)
    x.register_hook(lambda g: g + 1)
    x.register_post_accumulate_grad_hook(lambda t: seen.append(("x", t.grad.tolist())))
    removed.remove()
    (y + y).sum().backward(retain_graph=True)
    yield seen, x.grad, y.grad
    yield lib.autograd.grad(y.sum(), x), seen, x.grad


@on_both
def test_hooks_around_a_write(lib):
    x, seen = leaf(lib, 3), []
    y = x * 1
    y.retain_grad()
    y.register_hook(seen.append)
    y.mul_(3)
    y.register_hook(seen.append)
    y.sum().backward()
    yield seen, y.grad, x.grad


@on_both
def test_a_hook_that_raises_leaves_autograd_usable(lib):
    x = leaf(lib, 3)
    y = x * 2
    y.register_hook(lambda g: 1 / 0)
    yield raised(y.sum().backward), lib.is_grad_enabled(), x.grad
    x.sum().backward()
    yield x.grad


@on_both
def test_custom_function(lib):
    class Both(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x, y, power):
            grown, order = x.exp() * y, x.argmax()
            ctx.save_for_backward(x, grown)
            ctx.power = power
            ctx.mark_non_differentiable(order)
            return grown, x**power, order

        @staticmethod
        def backward(ctx, first, second, _):
            x, grown = ctx.saved_tensors
            by_y = first * x.exp() if ctx.needs_input_grad[1] else None
            return first * grown + second * ctx.power * x ** (ctx.power - 1), by_y, None

    x, y = leaf(lib, 3), leaf(lib, 1)
    yield Both.apply(x, y.detach(), 3)
    gradients = lib.autograd.grad(Both.apply(x, y, 3)[0].sum(), [x, y], create_graph=True)
    yield gradients, lib.autograd.grad(gradients[0].sum(), [x, y])
    grown = Both.apply(x, y, 3)[0]
    grown.add_(1)
    yield raised(grown.sum().backward)


@on_both
def test_custom_functions_that_return_or_write_their_input(lib):
    class Reverse(lib.autograd.Function):
        forward = staticmethod(lambda ctx, x: x)
        backward = staticmethod(lambda ctx, g: -g)

    class Double(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        backward = staticmethod(lambda ctx, g: g * 7)

    class Miscounts(Reverse):
        backward = staticmethod(lambda ctx, g: (g, g))

    x = leaf(lib, 3)
    y = Reverse.apply(x) * 1
    yield Double.apply(y) is y, x.is_leaf
    y.sum().backward()
    yield y, x.grad, raised(Miscounts.apply(x).sum().backward)


@on_both
def test_backward_inside_backward(lib):
    class Again(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, g):
            with lib.enable_grad():
                x = ctx.saved_tensors[0].detach().requires_grad_()
                x.sin().backward(g)
            return x.grad

    x = leaf(lib, 3)
    Again.apply(x * x).sum().backward()
    yield x.grad


OPERATIONS = {
    "add": lambda x, c: x + c,
    "scale": lambda x, c: x * 2,
    "mul": lambda x, c: x * c,
    "div": lambda x, c: x / c,
    "exp": lambda x, c: x.exp(),
    "log": lambda x, c: x.log(),
    "sin": lambda x, c: x.sin(),
    "sqrt": lambda x, c: x.sqrt(),
    "square": lambda x, c: x**2,
    "tanh": lambda x, c: x.tanh(),
    "sigmoid": lambda x, c: x.sigmoid(),
    "relu": lambda x, c: x.relu(),
    "abs": lambda x, c: x.abs(),
    "clamp": lambda x, c: x.clamp(1, 1.5),
    "softmax": lambda x, c: x.softmax(-1),
    "log_softmax": lambda x, c: x.log_softmax(-1),
    "matmul": lambda x, c: x @ c,
    "sum": lambda x, c: x.sum(0),
    "mean": lambda x, c: x.mean(0),
    "max": lambda x, c: x.max(0).values,
    "cumsum": lambda x, c: x.cumsum(0),
    "clone": lambda x, c: x.clone(),
    "where": lambda x, c: x.where(c > 1, c),
    "index": lambda x, c: x[[1, 1]],
    "flip": lambda x, c: x.flip(0),
    "double": lambda x, c: x.double(),
}


@pytest.mark.parametrize("written", ["input", "constant", "output"])
@pytest.mark.parametrize("name", OPERATIONS)
@on_both
def test_version_errors_where_pytorch_has_them(lib, name, written):
    source, constant = leaf(lib, 2, 2), leaf(lib, 2, 2, seed=1).detach()
    x = source + 0
    result = OPERATIONS[name](x, constant)
    {"input": x, "constant": constant, "output": result}[written].mul_(2)
    yield raised(result.sum().backward), source.grad


def _after_a_write(lib, function, inputs, position):
    """Return the gradients after one of the inputs and results has been zeroed, or None if that raises."""
    leaves = [x.on(lib, requires_grad=True) for x in inputs]
    tensors = [x.clone() for x in leaves]
    results = [x for x in oracle.leaves(function(lib, *tensors)) if isinstance(x, lib.Tensor)]
    roots = [x * 1 for x in results if x.requires_grad]
    if position is not None:
        [*tensors, *results][position].detach().zero_()
    seeds = [oracle.uniform(*x.shape, dtype=oracle.name_of(x.dtype)).on(lib) for x in roots]
    try:
        lib.autograd.backward(roots, seeds)
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
        return None
    return [lib.zeros_like(x) if x.grad is None else x.grad for x in leaves]


READING_OTHER_TENSORS = oracle.rows("""
    t.nn.functional.layer_norm(x, [5]); t.nn.functional.instance_norm(cube); t.nn.functional.rms_norm(x, [5])
    t.nn.functional.batch_norm(x, None, None, training=True); t.nn.functional.cross_entropy(x, picks)
    t.nn.functional.scaled_dot_product_attention(cube, cube.flip(0), cube.flip(1)); x.cummax(1); x.topk(2)
    t.nn.functional.l1_loss(x, y); h.exp(); h.tanh(); 2 / x; t.nn.functional.linear(boxes.mT, x)
""")


@pytest.mark.parametrize("source", READING_OTHER_TENSORS)
def test_a_write_that_pytorch_allows_leaves_the_gradient_right(source):
    function, *inputs = oracle.expression(source, INPUTS)
    wanted = _after_a_write(torch, function, inputs, None)
    for position in range(len(inputs) + 1):
        got = _after_a_write(braze, function, inputs, position)
        if got is None:
            assert _after_a_write(torch, function, inputs, position) is None
        else:
            oracle.assert_same(got, wanted)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_operator_objects_to_a_write_that_pytorch_allows():
    for source in DIFFERENTIABLE:
        function, *inputs = oracle.expression(source, INPUTS)
        for position in range(len(inputs) + 1):
            if _after_a_write(braze, function, inputs, position) is None:
                assert _after_a_write(torch, function, inputs, position) is None, (source, position)


@on_both
def test_version_errors_through_aliases(lib):
    for write in (lambda y: y.detach().zero_(), lambda y: y[0].zero_(), lambda y: y.data.mul_(1)):
        y = leaf(lib, 3).exp()
        write(y)
        yield raised(y.sum().backward)
    w = leaf(lib, 3)
    loss = (w * w).sum()
    loss.backward(retain_graph=True)
    lib.optim.SGD([w], lr=0.1).step()
    yield raised(loss.backward)


@on_both
def test_writes_to_leaves(lib):
    x = leaf(lib, 3)
    yield raised(x.add_, 1), raised(x[0].add_, 1), raised(x.__setitem__, 0, 1.0), x
    with lib.no_grad():
        x[0] = 5
        x *= 2
    x.data = x.data + 1
    (x * x).sum().backward()
    yield x, x.is_leaf, x.grad


@on_both
def test_truncated_backpropagation(lib):
    w, state = leaf(lib, 3), lib.zeros(3)
    for _ in range(3):
        for _ in range(2):
            state = (state * w + 1).tanh()
        state.sum().backward()
        state.detach_()
        yield w.grad, state


def test_a_graph_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        x = leaf(braze, 3)
        middle = x.exp()
        middle.retain_grad()
        loss = (middle * middle).sum()
        watched = weakref.ref(middle)
        del middle, loss
        assert watched() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["SGD", "Adam", "Adagrad"])
@pytest.mark.parametrize("computed", [False, True])
@pytest.mark.parametrize("reads_loss", [False, True])
@on_both
def test_weights_survive_a_bad_index(lib, name, computed, reads_loss):
    table, other = leaf(lib, 4, 2), leaf(lib, 2)
    optimizer = getattr(lib.optim, name)([table, other], 0.1, **{"momentum": 0.5} if name == "SGD" else {})

    def step(indices):
        index = lib.tensor(indices)
        optimizer.zero_grad()
        loss = (table[index * 1 if computed else index] * other).sum()
        if reads_loss:
            loss.item()
        loss.backward()
        optimizer.step()

    yield raised(step, [-5, 0]), table, other
    step([0, 3])
    yield raised(step, [1, 4]), table, other
    step([2, 0])
    yield table, other, optimizer.state_dict()["state"]

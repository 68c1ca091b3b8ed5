"""`vmap`, alone and with the other transforms."""

import pytest

import braze
from braze import debug
from tests import opinfo_transforms
from tests.scenarios import leaf, on_both, raised

pytestmark = pytest.mark.usefixtures("tier")


@pytest.fixture(autouse=True)
def no_loops(monkeypatch, request):
    if "loop" not in request.node.name:
        monkeypatch.setattr("braze.autograd.mapping.warnings", None)


def data(lib, *shape, seed=0):
    return leaf(lib, *shape, seed=seed).detach()


def test_some_entries_of_opinfo(tier):
    pattern = "^(matmul|cumprod|topk|gather|index_add|nn.functional.conv2d|linalg.(solve|eigh)|fft.rfft)$"
    assert opinfo_transforms.run("vmap", pattern, samples=1) == (9, [])


@on_both
def test_the_function_runs_once(lib):
    seen = []

    def function(row):
        seen.append((tuple(row.shape), row.ndim, len(row), row.requires_grad))
        return row * 2

    yield lib.vmap(function)(leaf(lib, 5, 3)), lib.vmap(function)(data(lib, 0, 3)), seen
    yield lib.vmap(function, 1, 1, chunk_size=2)(data(lib, 3, 5)), seen


def test_the_kernels_do_not_grow_with_the_batch():
    def launched(size):
        x, w = braze.rand(size, 8).realize(), braze.rand(8, 4).realize()
        before = debug.counters().kernels_launched
        braze.vmap(braze.func.grad(lambda w, row: (row @ w).tanh().sum()), (None, 0))(w, x).realize()
        return debug.counters().kernels_launched - before

    assert launched(7) == launched(70)


@on_both
def test_nesting(lib):
    vmap, x, y = lib.vmap, leaf(lib, 2, 3, 4), leaf(lib, 5, 4, seed=1)
    pairs = vmap(vmap(vmap(lambda a, b: (a * b).softmax(0) @ b, (None, 0)), (0, None)), (1, None), 2)(x, y)
    yield pairs, lib.autograd.grad(pairs.square().sum(), (x, y))
    yield vmap(lambda a: vmap(lambda b: a[1:, ::2].t() + b[0])(y))(x)
    yield vmap(lambda a: (a, y, y * 2), out_dims=(1, None, 0))(x), raised(vmap(lib.sin, out_dims=None), x)
    yield vmap(lambda d: d["a"] + d["b"][0], ({"a": 0, "b": [None]},))({"a": x, "b": [y[0]]})


@on_both
def test_masks_by_mapped_indices(lib):
    padding = lib.tensor([[True, True, False, True], [True, False, True, True]])

    def allowed(batch, query, key):
        return (
            query.new_ones((), dtype=lib.bool) & (key <= query) & padding[batch, key] & padding[batch][query]
        )

    for dims in ((None, None, 0), (None, 0, None), (0, None, None)):
        allowed = lib.vmap(allowed, dims)
    yield allowed(lib.arange(2), lib.arange(4), lib.arange(4))
    yield raised(lambda: lib.vmap(lambda i: padding[i])(lib.tensor([0, 2])).tolist())


@on_both
def test_writes(lib):
    x, w = data(lib, 3, 4), leaf(lib, 4, seed=1)

    def function(row):
        row[1:3].mul_(2)
        result = row.new_zeros(2, 4)
        result[0] = row * w
        alias = result.detach()
        result[1, ::2] += 1
        result[1, lib.tensor([1])] = row.sum()
        return result.relu_(), alias

    results = lib.vmap(function)(x)
    yield x, results, lib.autograd.grad(results[0].square().sum(), w)


@on_both(rtol=1e-4, atol=1e-5)
def test_gradients_of_each_sample_through_layers(lib):
    nn = lib.nn
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.GroupNorm(2, 4), nn.ReLU(inplace=True), nn.MaxPool2d(2),
        nn.ConvTranspose2d(4, 3, 2, 2), nn.Flatten(), nn.Linear(48, 5),
    )  # fmt: skip

    def loss(weights, image, label):
        return nn.functional.cross_entropy(lib.func.functional_call(model, weights, image[None]), label[None])

    weights, images, labels = dict(model.named_parameters()), data(lib, 3, 2, 4, 4), lib.tensor([0, 4, 2])
    each = lib.vmap(lib.func.grad_and_value(loss), (None, 0, 0))
    yield each({name: x.detach() for name, x in weights.items()}, images, labels)
    gradients, _ = each(weights, images, labels)
    yield lib.autograd.grad(sum(x.square().sum() for x in gradients.values()), list(weights.values()))


@on_both(rtol=1e-4, atol=1e-5)
def test_an_ensemble(lib):
    nn = lib.nn
    models = [nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.Linear(4, 2)) for _ in range(3)]
    state = lib.func.stack_module_state(models)
    result = lib.vmap(lambda own, x: lib.func.functional_call(models[0], own, x), (0, None))(
        state, data(lib, 4, 2, 5)
    )
    yield result, state[1], lib.autograd.grad(result.square().mean(), list(state[0].values()))


def test_recurrent_layers_agree_with_a_loop_of_calls():
    layer, x = braze.nn.LSTM(3, 4, bidirectional=True), braze.rand(5, 20, 3)
    results = braze.vmap(lambda sequence: layer(sequence)[0])(x), braze.stack([layer(own)[0] for own in x])
    first, second = (
        [own, *braze.autograd.grad(own.square().sum(), list(layer.parameters()))] for own in results
    )
    braze.testing.assert_close(first, second, rtol=1e-4, atol=1e-5)


@on_both(rtol=1e-4, atol=1e-5)
def test_jacobians_within_a_map_can_be_trained_on(lib):
    func, net, x = (
        lib.func,
        lib.nn.Sequential(lib.nn.Linear(2, 4), lib.nn.Tanh(), lib.nn.Linear(4, 1)),
        data(lib, 5, 2),
    )
    for transform in (func.jacrev, func.jacfwd, func.hessian, lambda f: func.jacrev(func.jacfwd(f))):
        result = func.vmap(transform(net))(x)
        yield result, lib.autograd.grad(result.square().sum(), net[0].weight)
    yield func.grad(lambda a: func.vmap(func.grad(lambda b: (a.sum() * b).sin().sum()))(a).square().sum())(x)
    with lib.no_grad():
        yield func.vmap(func.jacrev(net))(x)


@on_both
def test_a_gradient_through_a_tensor_that_is_filled_in(lib):
    def function(w, row):
        filled = lib.zeros(3)
        filled[0] = w[1] * w[0]
        return (filled * row).sum() + (w.detach() * w).sum()

    yield lib.vmap(lib.func.grad(function), (None, 0))(data(lib, 2), data(lib, 4, 3))


@on_both
def test_batched_gradients_and_vectorized_jacobians(lib):
    x, unused, functional = leaf(lib, 3), leaf(lib, 2), lib.autograd.functional
    for create_graph in (False, True):
        seeds = data(lib, 4, 3)
        yield lib.autograd.grad(
            x.sin() * x[0], (x, unused), seeds, True, create_graph, allow_unused=True, is_grads_batched=True
        )
    for strategy in ("reverse-mode", "forward-mode"):
        given = (x.detach(), unused.detach())
        yield functional.jacobian(lambda a, b: a.outer(b), given, vectorize=True, strategy=strategy)[1]
        yield functional.hessian(lib.prod, x, vectorize=True, outer_jacobian_strategy=strategy).detach()
    yield (
        lib.func.jacrev(lambda a: a.cumprod(0), chunk_size=2)(x),
        lib.func.jacfwd(lambda a: (a.exp(), a * 2), has_aux=True)(x),
    )


@on_both
@pytest.mark.parametrize("randomness", ["different", "same"])
def test_draws(lib, randomness):
    x, F = data(lib, 3, 20), lib.nn.functional
    draws = [
        lib.rand_like, lib.randn_like, lambda row: F.dropout(row), lambda row: lib.randint(9, (2,)),
        lambda row: lib.randperm(4), lambda row: row.clone().exponential_(),
    ]  # fmt: skip
    if randomness == "different":
        draws += [
            lambda row: lib.multinomial(row, 2),
            lambda row: lib.poisson(row * 9),
            lambda row: F.dropout(x[0]),
        ]
    for draw in draws:
        yield lib.vmap(draw, randomness=randomness)(x)
    for inner in ("different", "same"):
        yield lib.vmap(lib.vmap(lambda _: lib.rand(2), randomness=inner), randomness=randomness)(x[:, :2])


@on_both
def test_custom_functions(lib):
    class Scaled(lib.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x, scale, power):
            return (x * scale) ** power, x.argmax()

        @staticmethod
        def setup_context(ctx, inputs, outputs):
            ctx.power = inputs[2]
            ctx.mark_non_differentiable(outputs[1])
            ctx.save_for_backward(*inputs[:2], outputs[0])
            ctx.save_for_forward(*inputs[:2], outputs[0])

        @staticmethod
        def backward(ctx, gradient, _):
            x, scale, result = ctx.saved_tensors
            return gradient * result * ctx.power, gradient * x * scale, None

        @staticmethod
        def jvp(ctx, first, second, _):
            return first * ctx.saved_tensors[2] + 3 * second, None

    class Sorted(lib.autograd.Function):
        @staticmethod
        def forward(x):
            return lib.from_numpy(x.detach().numpy().cumsum(-1))

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(output)

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0]

        @staticmethod
        def vmap(info, dims, x):
            return Sorted.apply(x.movedim(dims[0], 0)) + 0 * info.batch_size, 0

    x, scale, func = leaf(lib, 3, 2), leaf(lib, 2, seed=1), lib.func
    for function in (lambda a, b: Scaled.apply(a, b, 2)[0], lambda a, b: Sorted.apply(a * b)):
        result = lib.vmap(function, (0, None))(x, scale)
        first = lib.autograd.grad(result.sum(), (x, scale), create_graph=True)
        yield result, first, lib.autograd.grad(first[0].sum(), (x, scale))
        yield lib.vmap(func.grad(lambda a, b, f=function: f(a, b).sum(), 1), (0, None))(x, scale)
        yield lib.vmap(lib.vmap(function, (0, None)), (None, 0))(x, x)
    yield func.jvp(lib.vmap(lambda a, b: Scaled.apply(a, b, 2)[0], (0, None)), (x, scale), (x, scale))
    yield func.hessian(lambda a: Scaled.apply(a, scale, 2)[0].sum())(x[0])


def test_what_only_a_loop_can_do_still_works_with_a_warning():
    x, total = braze.tensor([[1.0, -2.0], [-3.0, 1.0]]), braze.zeros(2)
    for function, expected in (
        (lambda row: row * 2 if row.sum() > -2 else row, [[2, -4], [-3, 1]]),
        (lambda row: row[row > 0], [[1], [1]]),
        (lambda row: total.add_(row).clone(), [[1, -2], [-2, -1]]),
    ):
        with pytest.warns(UserWarning, match="a call for each sample"):
            assert braze.vmap(function)(x).tolist() == expected


def test_a_tensor_that_escapes_is_refused():
    kept = []
    braze.vmap(lambda row: kept.append(row * 2) or row)(braze.ones(2, 2))
    with pytest.raises(RuntimeError, match="escaped"):
        kept[0] + 1


def test_a_mapped_tensor_prints_its_batch():
    texts = []
    braze.vmap(lambda row: texts.append(repr(row)) or row)(braze.ones(2, 1))
    assert texts[0].startswith("BatchedTensor(lvl=1, bdim=0, value=\n    tensor([[1.],\n")

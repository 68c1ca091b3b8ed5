"""Tangents: `forward_ad`, `jvp`, `jacfwd` and `linearize`."""

import importlib

import pytest

import braze
from tests import opinfo_transforms
from tests.scenarios import leaf, on_both, raised

pytestmark = pytest.mark.usefixtures("tier")


def data(lib, *shape, seed=0):
    return leaf(lib, *shape, seed=seed).detach()


def forward_ad(lib):
    return importlib.import_module(f"{lib.__name__}.autograd.forward_ad")


def test_some_entries_of_opinfo(tier):
    pattern = "^(matmul|cumprod|topk|index_add|nn.functional.(conv2d|layer_norm)|linalg.solve|fft.rfft)$"
    assert opinfo_transforms.run("jvp", pattern, samples=1) == (8, [])


@on_both
def test_dual_tensors(lib):
    ad, x, t, layer = forward_ad(lib), leaf(lib, 2, 3), leaf(lib, 2, 3, seed=1), lib.nn.Linear(3, 2)
    yield raised(ad.make_dual, x, t), ad.unpack_dual(x)[1]
    with ad.dual_level():
        dual = ad.make_dual(x, t)
        result = layer(dual.sin()).tanh().t()[1]
        primal, tangent = ad.unpack_dual(result)
        yield (
            primal,
            tangent,
            result,
            result.sum().item(),
            ad.unpack_dual(dual.detach())[1],
            ad.unpack_dual(x)[1],
        )
        yield ad.unpack_dual(dual > 1)[1], ad.unpack_dual(dual.double())[1], raised(ad.make_dual, x, t[0])
        (gradient,) = lib.autograd.grad(result.sum(), x, create_graph=True)
        yield tuple(ad.unpack_dual(gradient))
    yield (
        ad.unpack_dual(result)[1],
        result * 2,
        lib.autograd.grad(tangent.sum() + result.sum(), (x, t, layer.weight)),
    )


@on_both
def test_writes_carry_tangents(lib):
    def function(x):
        result, view = lib.zeros(3, 2), x.clone().t()
        row = result[1]
        result[0] = x[0] * x[1]
        result[1] += x[1].exp()
        result[2, lib.tensor([1])] = x.sum()
        view[0].mul_(x[:, 1])
        view[1, 1] = 5
        return result, row, view.relu_(), lib.cat([x] * 20)

    x = data(lib, 2, 2)
    yield lib.func.jvp(function, (x,), (x * x,)), lib.func.jacfwd(function)(x)
    yield lib.func.jacfwd(lib.func.jacfwd(function))(x)[0], lib.func.jacrev(lib.func.jacfwd(function))(x)[2]


@on_both
def test_a_dual_shares_its_values(lib):
    ad, x = forward_ad(lib), data(lib, 2, 3)
    with ad.dual_level():
        dual = ad.make_dual(x[1], lib.ones(3))
        dual.mul_(2)
        yield x, tuple(ad.unpack_dual(dual))
        x.add_(1)
        yield tuple(ad.unpack_dual(dual * dual))


@on_both
def test_tangents_pass_through_no_grad_but_not_detach(lib):
    def function(x):
        with lib.no_grad():
            scale = x.square().sum()
        return x / scale, x * x.detach(), x * x.data, lib.ones(2)

    x = data(lib, 3)
    yield lib.func.jvp(function, (x,), (x,)), raised(lib.func.jvp, function, (x,), (x,), strict=True)


@on_both
def test_an_unselected_branch_leaves_no_nan(lib):
    x = lib.tensor([-1.0, 0.0, 4.0])
    for function in (
        lambda t: lib.where(t > 0, t.sqrt(), t * 2),
        lambda t: lib.where(t == 0, 1.0, t.sin() / t),
        lambda t: (t * t.log()).masked_fill(t <= 0, 0.0),
        lambda t: t.log()[2:],
    ):
        yield lib.func.jvp(function, (x,), (lib.ones(3),)), lib.func.jacfwd(function)(x)
        yield lib.func.linearize(function, x)[1](lib.ones(3))


@on_both
def test_nested_tangents_stay_apart(lib):
    jvp, x, one = lib.func.jvp, lib.tensor(3.0), lib.tensor(1.0)
    yield jvp(lambda a: a * jvp(lambda b: a + b, (x,), (one,))[1], (x,), (one,))
    yield jvp(lambda a: jvp(lambda b: (a * b * b).sin(), (a,), (a,))[1], (x,), (one,))


@on_both(rtol=1e-4, atol=1e-5)
def test_second_derivatives_of_layers(lib):
    F, w = lib.nn.functional, data(lib, 3, 2, 2, 2, seed=1) - 1

    def loss(image):
        features = F.gelu(F.conv2d(image.permute(0, 3, 1, 2), w)).flatten(2)
        return lib.einsum("bij,bkj->bik", features, F.layer_norm(features, [4])).softmax(-1).square().sum()

    x = data(lib, 1, 3, 3, 2)
    yield lib.func.hessian(loss)(x), lib.func.jvp(lib.func.grad(loss), (x,), (x,))


def test_linearize_runs_its_function_once():
    calls, x = [], braze.rand(3)

    def function(a):
        calls.append(None)
        with braze.no_grad():
            scale = a.sum()
        return {"y": a.sin() * scale}

    result, push = braze.func.linearize(function, x)
    pushed = [push(tangent) for tangent in (x, -2 * x)]
    assert len(calls) == 1
    braze.testing.assert_close(
        [(result, own) for own in pushed], [braze.func.jvp(function, (x,), (t,)) for t in (x, -2 * x)]
    )


@on_both
def test_a_function_of_ones_own(lib):
    class Cube(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x, offset):
            ctx.save_for_forward(x)
            return lib.from_numpy(x.detach().numpy() ** 3) + offset

        @staticmethod
        def jvp(ctx, tangent, moved):
            return 2 * tangent * ctx.saved_tensors[0] + moved

    class Doubled(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def jvp(ctx, tangent):
            return tangent.mul_(5)

    ad, x = forward_ad(lib), data(lib, 3)
    with ad.dual_level():
        dual = ad.make_dual(x, x * x)
        yield tuple(ad.unpack_dual(Cube.apply(dual, x))), tuple(ad.unpack_dual(Doubled.apply(dual * 1)))
        yield tuple(ad.unpack_dual(dual))


def test_without_a_rule_tangents_follow_from_backward():
    class Reversed(braze.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, gradient: -2 * gradient)

    class Opaque(Reversed):
        backward = staticmethod(lambda ctx, gradient: gradient.detach())

    x = braze.ones(2)
    assert braze.func.jvp(lambda a: Reversed.apply(a) + a, (x,), (x,))[1].tolist() == [-1, -1]
    assert braze.func.jacfwd(Reversed.apply)(x).tolist() == [[-2, 0], [0, -2]]
    with pytest.raises(NotImplementedError, match="Opaque needs a jvp"):
        braze.func.jvp(Opaque.apply, (x,), (x,))

"""Operators defined in Python. Each test runs on braze and on PyTorch."""

import copy
import itertools
from collections.abc import Sequence

import numpy as np
import pytest
import torch

import braze

pytestmark = pytest.mark.parametrize("t", [braze, torch], ids=["braze", "torch"])
_numbers = itertools.count()


@pytest.fixture
def ns():
    return f"space{next(_numbers)}"


def scaled_sine(t, ns):
    @t.library.custom_op(f"{ns}::sine", mutates_args=())
    def sine(x: t.Tensor, scale: float = 2.0, *, shift: int = 0) -> t.Tensor:
        return t.from_numpy(np.sin(x.numpy()) * scale + shift)

    return sine


def test_a_custom_op_is_called_by_every_name(t, ns):
    sine, x = scaled_sine(t, ns), t.tensor([0.0, 1.0])
    packet = getattr(t.ops, ns).sine
    for result in (sine(x, shift=1), packet(x=x, shift=1), packet.default(x, 2, shift=1)):
        np.testing.assert_allclose(result, [1, 2 * np.sin(1) + 1], rtol=1e-6)
    assert (str(packet.default), packet.default.name()) == (f"{ns}.sine.default", f"{ns}::sine")
    assert packet.overloads() == ["default"] and copy.deepcopy(packet.default) is packet.default
    assert not hasattr(getattr(t.ops, ns), "cosine") and not hasattr(packet, "other")
    for arguments in ((), ("x",), (x, 1.0, 1)):
        with pytest.raises(RuntimeError, match="sine"):
            packet(*arguments)


def test_gradients_need_a_formula(t, ns):
    sine, x = scaled_sine(t, ns), t.tensor([0.0, 1.0], dtype=t.double, requires_grad=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        sine(x).sum().backward()

    def setup_context(ctx, inputs, keyword_only_inputs, output):
        assert keyword_only_inputs == {"shift": 0}
        ctx.save_for_backward(inputs[0])
        ctx.scale = inputs[1]

    sine.register_autograd(
        lambda ctx, grad: (grad * ctx.saved_tensors[0].cos() * ctx.scale, None), setup_context=setup_context
    )
    assert t.autograd.gradcheck(lambda x: sine(x, 3.0), x)
    assert t.autograd.gradgradcheck(lambda x: sine(x, 3.0), x)


def test_vmap_loops_unless_there_is_a_rule(t, ns):
    sine, x, batches = scaled_sine(t, ns), t.arange(6.0).view(2, 3), []
    wanted = (x.sin() * 3 + 1).t()
    t.testing.assert_close(t.vmap(lambda column: sine(column, 3.0, shift=1), in_dims=1)(x), wanted)

    @sine.register_vmap
    def _(info, in_dims, x, scale, *, shift=0):
        batches.append((info.batch_size, in_dims[1]))
        return sine(x, scale, shift=shift), in_dims[0]

    t.testing.assert_close(t.vmap(lambda column: sine(column, 3.0, shift=1), in_dims=1)(x), wanted)
    assert batches == [(3, None)]


def test_lists_of_tensors_have_gradients(t, ns):
    @t.library.custom_op(f"{ns}::scale", mutates_args=())
    def scale(xs: Sequence[t.Tensor], factors: list[int]) -> list[t.Tensor]:
        return [x * factor for x, factor in zip(xs, factors)]

    def backward(ctx, grads):
        assert list(ctx.needs_input_grad[0]) == [True, False]
        return [grads[0] * ctx.factors[0], None], None

    def setup_context(ctx, inputs, output):
        ctx.factors = inputs[1]

    t.library.register_autograd(f"{ns}::scale", backward, setup_context=setup_context)
    x = t.ones(2, requires_grad=True)
    results = scale((x, t.ones(1)), (3, 4))
    results[0].sum().backward()
    assert ([item.tolist() for item in results], x.grad.tolist()) == ([[3, 3], [4]], [3, 3])


def test_mutation_is_counted_and_aliasing_refused(t, ns):
    @t.library.custom_op(f"{ns}::double", mutates_args={"x"})
    def double(x: t.Tensor) -> None:
        x.numpy()[:] *= 2

    @t.library.custom_op(f"{ns}::same", mutates_args=())
    def same(x: t.Tensor) -> t.Tensor:
        return x.view(-1)

    x = t.ones(2)
    product = (x * t.ones(2, requires_grad=True)).sum()
    assert double(x) is None and x.tolist() == [2, 2] and double(x.to("meta")) is None
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        product.backward()
    with pytest.raises(RuntimeError, match="alias"):
        same(x)
    with pytest.raises(RuntimeError, match="non-functional"):
        double.register_autograd(lambda ctx: None)


def test_kernels_by_device_and_autocast(t, ns):
    @t.library.custom_op(f"{ns}::twice", mutates_args=(), tags=t.Tag.pointwise)
    def twice(x: t.Tensor) -> t.Tensor:
        return x.repeat(2)

    x = t.ones(2)
    with pytest.raises(RuntimeError, match="fake impl"):
        twice(x.to("meta"))
    twice.register_fake(lambda x: x.new_empty(2 * len(x)))
    assert twice(x.to("meta")).shape == (4,) and t.Tag.pointwise in getattr(t.ops, ns).twice.default.tags
    assert set(t.library.opcheck(twice, (x,), test_utils=("test_schema", "test_faketensor")).values()) == {
        "SUCCESS"
    }
    twice.register_kernel("cpu")(lambda x: x * 2)
    assert twice(x).tolist() == [2, 2]
    with pytest.raises(Exception, match="test_faketensor"):
        t.library.opcheck(twice, (x,), test_utils="test_faketensor")
    with twice.set_kernel_enabled("cpu", False):
        assert twice(x).tolist() == [1] * 4
    twice.register_autocast("cpu", t.float16)
    with t.autocast("cpu"):
        assert (twice(x).dtype, twice(x.double()).dtype) == (t.float16, t.float64)


def test_a_library_with_overloads(t, ns):
    with t.library._scoped_library(ns, "DEF") as library:
        library.define("shift(Tensor x, int[2] by=1) -> (Tensor, int)")
        library.define("shift.named(Tensor x, str name) -> Tensor")
        library.define("nowhere(Tensor(a!) x) -> ()")
        library.impl("shift", lambda x, by=(1, 1): (x + sum(by), len(by)), "CPU")
        t.library.impl(library, "shift.named", "CompositeImplicitAutograd")(lambda x, name: x * len(name))
        space, x = getattr(t.ops, ns), t.ones(1, requires_grad=True)
        assert [float(item) for item in space.shift(x.detach(), 2)] == [5, 2]
        space.shift(x, "abc").backward()
        assert x.grad.tolist() == [3]
        with pytest.raises(NotImplementedError, match="'CPU' backend"):
            space.nowhere(x.detach())
        with pytest.raises(RuntimeError, match="multiple times"):
            library.define("nowhere(Tensor x) -> ()")
        with pytest.raises(RuntimeError, match="already a kernel"):
            library.impl("shift", len, "CPU", allow_override=False)
    assert not hasattr(getattr(t.ops, ns), "shift")


def test_an_autograd_kernel_reaches_the_one_below(t, ns):
    t.library.define(f"{ns}::round", "(Tensor x) -> Tensor")
    t.library.impl(f"{ns}::round", "cpu", lambda x: x.round())

    class Straight(t.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            with t._C._AutoDispatchBelowAutograd():
                return getattr(t.ops, ns).round(x)

        @staticmethod
        def backward(ctx, grad):
            return grad

    t.library.impl(f"{ns}::round", "Autograd", Straight.apply)
    x = t.tensor(1.4, requires_grad=True)
    (result := getattr(t.ops, ns).round(x)).backward()
    assert (result.item(), x.grad.item()) == (1, 1)


def test_inferred_schemas(t):
    def kernel(
        x: t.Tensor,
        out: list[t.Tensor],
        mask: "t.Tensor | None" = None,
        *,
        name: str = "a",
        kind: t.dtype = t.int8,
    ) -> tuple[t.Tensor, int]: ...

    kernel.__annotations__["mask"] = t.Tensor | None
    assert t.library.infer_schema(kernel, mutates_args=["out"], op_name="f") == (
        'f(Tensor x, Tensor(a1!)[] out, Tensor? mask=None, *, str name="a", ScalarType kind=int8) '
        "-> (Tensor, SymInt)"
    )
    for function, mutated in ((lambda x: x, ()), (kernel, ["name"]), (kernel, ["absent"])):
        with pytest.raises(ValueError):
            t.library.infer_schema(function, mutates_args=mutated)


def test_a_namespace_may_have_the_name_of_a_family_of_operations(t):
    with t.library._scoped_library("windows", "FRAGMENT") as library:
        library.define("one(Device device) -> Tensor")
        library.impl("one", lambda device: t.ones(1, device=device), "CompositeExplicitAutograd")
        assert t.ops.windows.one("cpu").tolist() == [1]
    from braze.ops import random_draws, windows

    assert windows.publish is random_draws.publish


def test_the_built_in_operators(t):
    aten, x = t.ops.aten, t.tensor([[1.0, -2.0]])
    table = {aten.add.Tensor: 1, aten.add: 2, aten._cudnn_rnn.default: 3}
    assert [table[key] for key in (aten.add.Tensor, aten.add, aten._cudnn_rnn.default)] == [1, 2, 3]
    assert aten.add.Tensor(x, x, alpha=2).tolist() == [[3, -6]] and aten.view(x, [2]).shape == (2,)
    assert aten.linalg_vector_norm(x, 1).item() == 3 and aten.hardtanh.default(x).tolist() == [[1, -1]]
    with pytest.raises(OSError):
        t.ops.load_library("absent.so")
    if t is braze:
        with pytest.raises(NotImplementedError, match="aten::_cudnn_rnn"):
            aten._cudnn_rnn(x)

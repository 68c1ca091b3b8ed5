"""What modes, subclasses and look-alikes are asked, against PyTorch."""

import copy
import pickle
import threading

import pytest
import torch

import braze
from braze.core.recording import overriding, registry
from tests.operator_table import DIFFERENTIABLE, INPUTS
from tests.oracle import expression, rows

both = pytest.mark.parametrize("t", [braze, torch], ids=["braze", "torch"])


def recorder(t):
    class Recorder(t.overrides.TorchFunctionMode):
        def __init__(self):
            self.seen = []

        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func.__name__ != "_set_grad_enabled":
                self.seen.append(func)
            return func(*args, **kwargs or {})

    return Recorder()


def names_of(t):
    x, w = t.ones(2, 2), t.ones(2, 2, requires_grad=True)
    layers = {"linear": t.nn.Linear(2, 2), "norm": t.nn.LayerNorm(2), "loss": w.sum()}
    return {"t": t, "F": t.nn.functional, "init": t.nn.init, "T": t.Tensor, "x": x, "w": w, **layers}


# Each call, and the functions that a mode sees.
CALLS = """
t.add(x, 1) -> t.add; t.cat([x, x]) -> t.cat; t.zeros(2) -> t.zeros; t.tensor([1]) -> t.tensor
t.randn(2) -> t.randn; t.sum(x, dim=0) -> t.sum; t.einsum("ij->i", x) -> t.einsum; t.manual_seed(0) -> ()
x.view(4) -> T.view; T.view(x, 4) -> T.view; x.to(t.int8) -> T.to; x.mul_(2) -> T.mul_; x.size() -> T.size
x.tolist() -> T.tolist; x.new_ones(1) -> T.new_ones; x.t().contiguous() -> T.t, T.contiguous
x + 1 -> T.add; 1 + x -> T.add; 1 - x -> T.__rsub__; x / x -> T.div; x @ x -> T.matmul; -x -> T.neg
x == x -> T.__eq__; x < 1 -> T.lt; x**2 -> T.__pow__; x.__iadd__(1) -> T.add_; abs(x) -> T.abs
x[0, [1]] -> T.__getitem__; x.__setitem__(0, 1) -> T.__setitem__; len(x) -> T.__len__; repr(x) -> T.__repr__
x.shape -> T.shape.__get__; x.T -> T.T.__get__; w.grad -> T.grad.__get__; x.itemsize -> T.itemsize.__get__
setattr(x, "requires_grad", True) -> T.requires_grad.__set__; x.requires_grad_() -> T.requires_grad_
linear(x) -> F.linear; norm(x) -> F.layer_norm; F.dropout(x) -> F.dropout; F.mse_loss(x, x) -> F.mse_loss
t.linalg.norm(x) -> t.linalg.norm; t.nn.Parameter(x) -> (); hash(x) -> (); t.is_tensor(x) -> ()
init.normal_(x) -> init.normal_; init.kaiming_uniform_(x) -> init.kaiming_uniform_; init.zeros_(x) -> T.zero_
loss.backward() -> T.backward; t.autograd.grad(loss, w) -> t.autograd.grad
t.ops.aten.add.Tensor(x, x) -> t.ops.aten.add.Tensor
"""


@both
@pytest.mark.parametrize("row", rows(CALLS))
def test_each_mode_sees_each_call_once(t, row):
    source, wanted = row.split(" -> ")
    names = names_of(t)
    wanted = eval(f"[{wanted}]" if wanted != "()" else "[]", names)
    eval(source, names_of(t))  # So that the call has a shortcut.
    with recorder(t) as outer, recorder(t) as inner:
        eval(source, names)
    eval(source, names_of(t))
    assert inner.seen == outer.seen == wanted


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("source", DIFFERENTIABLE[::5])
def test_a_mode_sees_no_inner_call_of_an_operation(source):
    (function, *inputs), counts = expression(source, INPUTS), []
    for t in (braze, torch):
        tensors = [given.on(t) for given in inputs]
        with recorder(t) as mode:
            function(t, *tensors)
        counts.append(len(mode.seen))
    assert counts[0] == counts[1]


def test_a_mode_sees_what_is_published_within_it():
    namespace = {"__name__": "braze.late", "double": lambda x: x * 2}
    x = braze.ones(1)
    with recorder(braze) as mode:
        registry.publish_module(namespace)
        namespace["double"](x)
    assert mode.seen == [namespace["double"]]


def test_functions_are_their_own_again_after_a_mode_that_fails():
    before = braze.Tensor.view.__code__, braze.add.__code__
    with pytest.raises(RuntimeError, match="add"), recorder(braze):
        braze.ones(2) + braze.ones(3)
    assert (braze.Tensor.view.__code__, braze.add.__code__) == before and not overriding.entered_modes


@both
def test_a_mode_belongs_to_its_thread_and_can_be_switched_off(t):
    with recorder(t) as mode:
        thread = threading.Thread(target=lambda: t.ones(2) + 1)
        thread.start()
        thread.join()
        with t._C.DisableTorchFunction():
            t.ones(2).sum()
        with t._C.DisableTorchFunctionSubclass():
            t.zeros(1)
    assert mode.seen == [t.zeros]


@both
def test_an_operator_still_defers_to_a_foreign_operand(t):
    class Foreign:
        def __radd__(self, other):
            return "mine"

    with recorder(t):
        assert t.ones(1) + Foreign() == "mine"


@both
def test_a_mode_that_skips_initialisation(t):
    class Empty(t.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if str(getattr(func, "__module__", None)).endswith(".nn.init"):
                return kwargs["tensor"]
            result = func(*args, **kwargs or {})
            return result.fill_(7) if func is t.empty else result

    with Empty():
        layers = t.nn.Sequential(t.nn.Linear(2, 3), t.nn.Conv1d(1, 1, 1), t.nn.Embedding(2, 2))
    assert {value for weight in layers.parameters() for value in weight.flatten().tolist()} == {7.0}


@both
def test_a_subclass_is_asked_after_the_modes(t):
    seen = []

    class Logged(t.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append((func, [type(item) for item in args]))
            return super().__torch_function__(func, types, args, kwargs)

    plain, logged = t.ones(2), t.ones(2).as_subclass(Logged)
    assert type(plain - logged) is Logged
    with recorder(t) as mode:
        assert type(logged.view(2, 1)) is Logged
    assert mode.seen == [t.Tensor.view]
    assert seen == [(t.Tensor.sub, [t.Tensor, Logged]), (t.Tensor.view, [Logged, int, int])]
    assert plain.equal(logged) and seen[2:] == [(t.Tensor.equal, [t.Tensor, Logged])]


@both
def test_a_subclass_that_survives_only_some_calls(t):
    kept = {t.Tensor.clone, t.Tensor.to, t.Tensor.detach}

    class Image(t.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            with t._C.DisableTorchFunctionSubclass():
                result = func(*args, **kwargs or {})
            return result.as_subclass(cls) if func in kept else result

    class Plain(t.Tensor):
        __torch_function__ = t._C._disabled_torch_function_impl

    image = t.ones(2, 2).as_subclass(Image)
    results = image.clone(), image.to(t.int8), image + 1, image[0], t.ones(1).as_subclass(Plain) * 2
    assert [type(result) for result in results] == [Image, Image, t.Tensor, t.Tensor, t.Tensor]


class Labelled(braze.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        assert args[0].label
        return super().__torch_function__(func, types, args, kwargs)


def test_a_subclass_is_not_asked_before_it_has_its_attributes():
    made = braze.Tensor._make_subclass(Labelled, braze.ones(1), True)
    made.label = "cat"
    for twin in (pickle.loads(pickle.dumps(made)), copy.deepcopy(made)):
        assert (type(twin), twin.label, twin.requires_grad) == (Labelled, "cat", True)


@both
def test_a_look_alike_answers_for_functions_of_the_library_and_of_the_user(t):
    overrides = t.overrides

    class Diagonal:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func is t.mean:
                return NotImplemented
            return overrides.redispatch_function(func, types, args, kwargs) if func is inner else func

    @overrides.wrap_torch_function(lambda a, b=None: (a, b))
    def own(a, b=None):
        return "body"

    @overrides.wrap_torch_function(lambda a: (a,))
    def inner(a):
        return own(a)

    like, x = Diagonal(), t.ones(1)
    assert (own(x), own(x, b=like), inner(like)) == ("body", own, own)
    assert (t.cat([x, like]), t.nn.functional.linear(x, like)) == (t.cat, t.nn.functional.linear)
    assert t.nn.init.constant_(like, 1) is t.nn.init.constant_
    with pytest.raises(TypeError, match="torch.mean"):
        t.mean(like)
    assert [overrides.is_tensor_like(item) for item in (x, like, 1)] == [True, True, False]
    assert [overrides.has_torch_function_unary(item) for item in (x, like, t.nn.Parameter(x))] == [0, 1, 0]
    with overrides.BaseTorchFunctionMode():
        assert overrides.has_torch_function_variadic(x) and own(x) == "body"


@both
def test_the_lists_of_functions(t):
    overrides, functional = t.overrides, t.nn.functional
    listed = t.cat, t.Tensor.view, t.Tensor.shape.__get__, functional.linear, t.linalg.norm
    assert [overrides.resolve_name(item) for item in (*listed, t.ops.aten.add.Tensor, len)] == [
        "torch.cat", "torch.Tensor.view", "torch.Tensor.shape.__get__", "torch.nn.functional.linear",
        "torch.linalg.norm", "aten.add.Tensor", None,
    ]  # fmt: skip
    assert [overrides.is_tensor_method_or_property(item) for item in listed] == [0, 1, 1, 0, 0]
    overridable = overrides.get_overridable_functions()
    assert t.cat in overridable[t] and functional.linear in overridable[functional]
    assert {t.zeros, t.manual_seed, t.nn.init.xavier_normal} <= overrides.get_ignored_functions()
    assert t.zeros not in overridable[t] and overrides.get_testing_overrides()[t.cat]([]) == -1
    assert t.Tensor.grad.__get__ in overrides.get_default_nowrap_functions()

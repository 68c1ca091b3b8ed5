"""Users' own operations. This file does not postpone its annotations; `define` tries both ways."""

import importlib
import sys
import textwrap

import pytest

import braze
from braze import extend, ir
from braze.extend import Operand, Value, composite

HEADER = """
import typing
from collections.abc import Sequence
import braze
from braze import extend, ir
from braze.extend import Index, Operand, Shape, Value, composite
"""


@pytest.fixture(params=["", "from __future__ import annotations"], ids=["evaluated", "postponed"])
def define(request):
    def run(source):
        names = {"__name__": "users"}
        exec(request.param + HEADER + textwrap.dedent(source), names)
        return names["scaled"]

    return run


SPELLINGS = {
    "alias": ("Factor = Value", "Factor"),
    "qualified": ("", "extend.Value"),
    "quoted": ("", "'Value'"),
    "optional": ("", "typing.Optional[Value]"),
    "union alias": ("Factor = Operand | None", "Factor"),
    "annotated": ("", "typing.Annotated[Value, 'a scale']"),
    "new type": ("Factor = typing.NewType('Factor', Value)", "Factor"),
    "tensor": ("", "braze.Tensor"),
    **({"statement": ("type Factor = Value", "Factor")} if sys.version_info >= (3, 12) else {}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_of_a_tensor_gets_its_gradient(define, spelling):
    alias, annotation = SPELLINGS[spelling]
    scaled = define(f"{alias}\n@composite\ndef scaled(x: Value, by: {annotation}) -> Value: return x * by")
    factor = braze.tensor(2.0, requires_grad=True)
    scaled(braze.tensor([1.0, 3.0]), factor).sum().backward()
    assert factor.grad.item() == 4


def test_an_alias_that_is_local_to_a_function(define):
    scaled = define("""
        def make():
            Factor = Value
            @composite
            def scaled(x: Value, by: Factor): return x * by
            return scaled
        scaled = make()
    """)
    assert scaled(braze.ones(2), braze.tensor(3.0, requires_grad=True)).requires_grad


def test_a_word_that_only_looks_like_a_tensor(define):
    scaled = define("""
        @composite
        def scaled(x: Value, by: typing.Literal["Value", "Shape"]): return x * len(by)
    """)
    assert scaled(braze.ones(1), "Value").item() == 5


def test_numbers_and_sizes_change_for_free(define):
    scaled = define("""
        @composite
        def scaled(xs: Sequence[Value], by: Operand, shape: Shape): return (xs[0] * by + xs[1]).expand(shape)
    """)
    x, built = braze.ones(1).realize(), []
    for size in range(2, 9):
        assert scaled([x, x], float(size), (size,)).realize().tolist() == [size + 1] * size
        built.append(braze.debug.counters().plans_built)
    assert built[1] == built[-1]


@pytest.mark.parametrize("annotation", [": float", ": typing.Any", ""])
def test_a_tensor_is_refused_where_the_argument_is_fixed(define, annotation):
    scaled = define(f"@composite\ndef scaled(x: Value, by{annotation}): return x * by")
    assert scaled(braze.ones(1), 2.0).item() == 2
    with pytest.raises(TypeError, match="scaled: got a tensor for a fixed argument"):
        scaled(braze.ones(1), braze.tensor(2.0))


def test_a_built_in_operation_reads_a_number_from_a_tensor_but_loses_no_gradient():
    x = braze.ones(2, 3)
    assert x.sum(braze.tensor(1)).tolist() == [3, 3]
    with pytest.raises(TypeError, match="requires grad"):
        x.var(correction=braze.tensor(1.0, requires_grad=True))


def test_names_that_only_type_checkers_import():
    @composite
    def scaled(xs: "Items[own.Value]", by: "Factor", shape: "Shape"):  # noqa: F821
        return (xs[0] * by).expand(shape)

    assert scaled([braze.ones(1)], 2, (2,)).tolist() == [2, 2]
    with pytest.raises(TypeError, match="fixed argument"):
        scaled([braze.ones(1)], braze.tensor(2), (2,))


def test_options_belong_to_the_definition_and_not_to_its_name():
    def exp(x: Value) -> Value:
        return ir.exp(x)

    for saves, raises in [(extend.Saves.UNSTATED, False), (extend.Saves.RESULTS, True)]:
        x = braze.zeros(2, requires_grad=True)
        total = composite(exp, saves=saves)(x).mul_(2).sum()
        if raises:
            with pytest.raises(RuntimeError, match="modified by an inplace"):
                total.backward()
        else:
            total.backward()
            assert x.grad.tolist() == [2, 2]
    with braze.autocast("cpu"):
        half = braze.ones(1).bfloat16()
        dtypes = [composite(exp, autocast=f"float32 on {device}")(half).dtype for device in ("cpu", "cuda")]
    assert dtypes == [braze.float32, braze.bfloat16]
    with pytest.raises(ValueError, match="autocast"):
        composite(exp, autocast="high")


def test_a_gradient_of_ones_own_and_a_host_step():
    @composite
    def rounded(x: Value, slope: Operand) -> Value:
        (result,) = extend.host("rounded", lambda array: [array.round()], [x], [(x.shape, x.dtype)])
        return extend.with_gradient(result, [x], lambda grad, out, x: [grad * slope])

    x = braze.tensor([0.4, 1.6], requires_grad=True)
    (result := rounded(x, 3.0)).sum().backward()
    assert (result.tolist(), x.grad.tolist()) == ([0, 2], [3, 3])


def test_the_paths_of_the_first_manual_still_work():
    assert importlib.import_module("braze.composite").composite is composite
    assert importlib.import_module("braze.registry").publish is extend.publish


def test_a_named_tensor_changes_nothing_for_others():
    before, exp = dict(vars(braze)), braze.exp
    named = braze.zeros(2, 3, names=("rows", "columns"))
    assert exp(named).names == ("rows", "columns") and braze.sum(named, "rows").names == ("columns",)
    assert all(vars(braze)[name] is member for name, member in before.items())

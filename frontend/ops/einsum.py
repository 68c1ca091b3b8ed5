"""Contractions, each reduced to batched matrix products."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.registry import publish, takes_out
from braze.core.recording.saving import Saves
from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Value
from braze.ops.values import accumulated

# A letter, or for a dimension under the ellipsis its negative position from the ellipsis's end.
Label = str | int
Term = tuple[Value, list[Label]]


def _labels(subscripts: str, hidden: int) -> list[Label]:
    before, dots, after = subscripts.partition("...")
    if not set(before + after) <= set(string.ascii_letters):
        raise RuntimeError(f"subscripts must be letters and at most one '...', not {subscripts!r}")
    return [*before, *range(-hidden if dots else 0, 0), *after]


def _term(x: Value, subscripts: str) -> Term:
    """Label an operand's dimensions, taking the diagonal where a label repeats."""
    labels = _labels(subscripts, x.ndim - len(subscripts.replace("...", "")))
    if len(labels) != x.ndim:
        raise RuntimeError(f"the subscripts {subscripts!r} do not suit an operand of shape {list(x.shape)}")
    sizes = dict(zip(labels, x.shape))
    if any(sizes[label] != extent for label, extent in zip(labels, x.shape)):
        raise RuntimeError(f"a repeated subscript in {subscripts!r} has two sizes in {list(x.shape)}")
    if len(sizes) < len(labels):
        at = dict(zip(sizes, ir.coordinates(list(sizes.values()))))
        x = ir.gather(x, [at[label] for label in labels])
    return x, list(sizes)


def _keeping(term: Term, wanted: set[Label]) -> Term:
    x, labels = term
    dims = [dim for dim, label in enumerate(labels) if label not in wanted]
    summed = accumulated(x, None).sum(dims) if dims else x
    return summed, [label for label in labels if label in wanted]


def _contract(left: Term, right: Term, wanted: set[Label], sizes: dict[Label, Index]) -> Term:
    left, right = _keeping(left, wanted | set(right[1])), _keeping(right, wanted | set(left[1]))
    batch = [label for label in left[1] if label in right[1] and label in wanted]
    inner = [label for label in left[1] if label in right[1] and label not in wanted]
    rows = [label for label in left[1] if label not in right[1]]
    columns = [label for label in right[1] if label not in left[1]]

    def matrices(term: Term, first: list[Label], second: list[Label]) -> Value:
        x = term[0].permute([term[1].index(label) for label in batch + first + second])
        merged = [ir.product(sizes[label] for label in group) for group in (first, second)]
        return x.reshape([*x.shape[: len(batch)], *merged])

    a, b = matrices(left, rows, inner), matrices(right, inner, columns)
    if not a.dtype.is_inexact and not b.dtype.is_inexact:
        a, b = (x.to(ir.result_type(a, b)) for x in (a, b))
    if inner and a.dtype is not b.dtype:
        raise RuntimeError(f"operands must have the same dtype, but got {a.dtype} and {b.dtype}")
    result = a * b if not inner else a @ b if rows or columns else (a.widened() * b.mT).sum(-1).to(a.dtype)
    labels = batch + rows + columns
    return result.reshape([sizes[label] for label in labels]), labels


@composite(name="einsum", autocast="low", saves=Saves.VIEWS)
def _einsum(equation: str, operands: list[Value]) -> Value:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if len(inputs.split(",")) != len(operands):
        raise RuntimeError(f"the equation {equation!r} does not have {len(operands)} operands")
    terms = [_term(x, subscripts) for x, subscripts in zip(operands, inputs.split(","))]
    sizes: dict[Label, Index] = {}
    for x, labels in terms:
        for label, extent in zip(labels, x.shape):
            sizes[label] = ir.broadcast_shapes([sizes.get(label, 1)], [extent])[0]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    final = _labels(output, sum(isinstance(label, int) for label in sizes))
    if len(set(final)) < len(final) or not set(final) <= set(sizes):
        raise RuntimeError(f"the output {output!r} repeats a subscript, or has one that no operand has")
    terms = [(x.expand([sizes[label] for label in labels]), labels) for x, labels in terms]
    result = terms.pop(0)
    while terms:
        # An operand that shares a subscript goes first, which avoids needless outer products.
        term = terms.pop(next((at for at, term in enumerate(terms) if set(term[1]) & set(result[1])), 0))
        result = _contract(result, term, set(final).union(*(labels for _, labels in terms)), sizes)
    x, labels = _keeping(result, set(final))
    return x.permute([labels.index(label) for label in final])


def _spelled(sublist: Sequence[Any]) -> str:
    letters = string.ascii_uppercase + string.ascii_lowercase
    if not all(item is Ellipsis or 0 <= item < len(letters) for item in sublist):
        raise ValueError(f"einsum: subscripts must be in [0, {len(letters)}), but got {sublist}")
    return "".join("..." if item is Ellipsis else letters[item] for item in sublist)


@publish(method=False)
def einsum(*arguments: Any) -> Tensor:
    """Multiply and sum tensors as an equation in Einstein's notation says."""
    if len(arguments) < 2:
        raise ValueError("einsum: expected an equation and at least one operand")
    equation, *operands = arguments
    if not isinstance(equation, str):
        equation = ",".join(map(_spelled, arguments[1::2]))
        equation += "->" + _spelled(arguments[-1]) if len(arguments) % 2 else ""
        operands = list(arguments[:-1:2])
    return _einsum(equation, operands[0] if isinstance(operands[0], (list, tuple)) else operands)


@composite(name="tensordot", autocast="low", saves=Saves.VIEWS)
def _tensordot(a: Value, b: Value, first: Sequence[int], second: Sequence[int]) -> Value:
    if len(ir.wrap_dims(first, a.ndim)) != len(ir.wrap_dims(second, b.ndim)) or a.dtype is not b.dtype:
        raise RuntimeError(f"cannot contract dimensions {first} of {a} with {second} of {b}")
    left, right = list(string.ascii_uppercase[: a.ndim]), list(string.ascii_lowercase[: b.ndim])
    for mine, theirs in zip(first, second):
        right[theirs] = left[mine]
    result: Value = _einsum(f"{''.join(left)},{''.join(right)}", [a, b])
    return result


@publish(method=False)
@takes_out
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Multiply two tensors, and sum over pairs of their dimensions."""
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: cannot contract {dims} dimensions of {a.ndim} and {b.ndim}")
        dims = range(-dims, 0), range(dims)
    return _tensordot(a, b, *dims)

"""A sparse tensor as an object: its parts, its text, its copies and its pickles."""

from __future__ import annotations

import copy
import functools
from typing import Any

import braze
from braze.core.backward.engine import run_backward
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor, alias, rebind
from braze.ir import dtypes
from braze.nn.parameter import Parameter
from braze.ops import printing
from braze.sparse.patterns import COO, INDEX_NAMES, Pattern
from braze.sparse.tensors import HANDLERS, SparseTensor, assembled, handles, is_sparse, refuse, unpacked


def _pattern(input: SparseTensor, name: str, layout: Any) -> Pattern:
    if input.layout is not layout:
        raise RuntimeError(f"{name} expected the layout {layout}, but got {input.layout}")
    return input._cell.pattern


def _part(name: str, layout: Any, position: int, input: SparseTensor) -> Any:
    if name == "indices":
        _check_coalesced(input, name)
    return alias(_pattern(input, name, layout).parts[position])


def _check_coalesced(input: SparseTensor, name: str) -> None:
    if input.is_sparse and not input.is_coalesced():
        raise RuntimeError(f"Cannot get {name} on an uncoalesced tensor, please call .coalesce() first")


@handles("values")
def values(input: SparseTensor) -> Tensor:
    _check_coalesced(input, "values")
    return unpacked(input)[1]


@handles("detach", "data")
def detach(input: SparseTensor) -> Any:
    if modes.levels:  # The values carry the tangents.
        return assembled(input._cell.pattern, input._cell.values.detach())
    return alias(input, SparseTensor)


@handles("detach_")
def detach_(input: SparseTensor) -> Tensor:
    input._edge, input._cell.values = None, input._cell.values.detach()
    return input


@handles("data=")
def set_data(target: Tensor, source: Tensor) -> None:
    if target.layout is not source.layout:
        raise RuntimeError(f"data of the layout {target.layout} cannot be set to {source.layout}")
    rebind(target, source)


@handles("backward")
def backward(
    output: SparseTensor, gradient: Any = None, retain_graph: bool | None = None, create_graph: bool = False,
    inputs: Any = None,
) -> None:  # fmt: skip
    if not is_sparse(gradient) or output._edge is None:
        return braze.autograd.backward(output, gradient, retain_graph, create_graph, inputs)
    if inputs is not None:
        refuse("backward", " as gradients together with inputs=")
    if gradient.shape != output.shape:
        raise RuntimeError(
            f"Mismatch in shape: a gradient of {gradient.shape} for an output of {output.shape}"
        )
    retains = create_graph if retain_graph is None else retain_graph
    run_backward([output._edge], [gradient.to(output.dtype)], retains, create_graph)


@handles("__repr__", "__str__")
def describe(input: SparseTensor) -> str:
    indent, pattern, lines = len(printing.PREFIX), input._cell.pattern, []
    for name, part in zip((*INDEX_NAMES[input.layout], "values"), (*pattern.parts, input._cell.values)):
        start = f"{name}={printing.PREFIX}"
        shown = (
            "..." if part.is_meta else printing._elements(part, indent + len(start)) if part.numel() else "[]"
        )
        size = f", size={tuple(part.shape)}" if part.is_meta or not part.numel() else ""
        lines.append(f"{start}{shown}{size})")
    notes = [] if input.is_cpu else [f"device='{input.device}'"]
    notes += [f"size={tuple(input.shape)}", f"nnz={pattern.count}"]
    if input.dtype not in (dtypes.default_float(), dtypes.int64, dtypes.bool_):
        notes.append(f"dtype={input.dtype}")
    notes += [f"layout={input.layout}", *printing.history_notes(input)]
    text = printing.PREFIX + (",\n" + " " * indent).join(lines)
    return printing.with_notes(text, notes, indent, new_line=input.is_sparse)


@handles("__reduce_ex__")
def reduce(input: SparseTensor, protocol: Any) -> Any:
    pattern = input._cell.pattern
    data = (*pattern.parts, input._cell.values, input.shape, *[pattern.coalesced] * input.is_sparse)
    return braze._utils._rebuild_sparse_tensor, (input.layout, data)


@handles("__deepcopy__")
def deep_copy(input: SparseTensor, memo: dict[int, Any]) -> Any:
    if not input.is_leaf:
        raise RuntimeError("only leaf tensors can be deep-copied; detach() this one first")
    result = memo[id(input)] = alias(detach(input).clone(), type(input)).requires_grad_(input.requires_grad)
    vars(result).update(copy.deepcopy({k: v for k, v in vars(input).items() if k != "_idle_edge"}, memo))
    return result


@handles("numpy", "__array__")
def numpy(input: SparseTensor, *arguments: Any, **options: Any) -> None:
    raise TypeError("can't convert a sparse tensor to numpy. Use Tensor.to_dense() first.")


@handles("realize")
def realize(input: SparseTensor) -> Tensor:
    for part in (*input._cell.pattern.parts, input._cell.values):
        part.realize()
    return input


def _asked_of_values(name: str, input: SparseTensor, *arguments: Any, **options: Any) -> Any:
    return getattr(input._cell.values, name)(*arguments, **options)


for _layout, _names in INDEX_NAMES.items():
    HANDLERS.update({name: functools.partial(_part, name, _layout, at) for at, name in enumerate(_names)})
for _name in (
    "get_device", "is_complex", "is_conj", "is_floating_point", "is_inference", "is_pinned", "is_signed",
    "new_empty", "new_full", "new_ones", "new_tensor", "new_zeros",
):  # fmt: skip
    HANDLERS[_name] = functools.partial(_asked_of_values, _name)
HANDLERS.update(
    __format__=lambda input, specification: format(describe(input), specification),
    _indices=functools.partial(_part, "_indices", COO, 0),
    _nnz=lambda input: input._cell.pattern.count,
    _values=lambda input: input._cell.values.detach(),
    dense_dim=lambda input: input._cell.values.ndim - 1,
    is_coalesced=lambda input: _pattern(input, "is_coalesced", COO).coalesced,
    is_contiguous=lambda input, memory_format=None: False,
    is_same_size=lambda input, other: input.shape == other.shape,
    numel=Tensor.numel,
    sparse_dim=lambda input: len(input._cell.pattern.shape),
)
SparseTensor.realize = realize  # type: ignore[method-assign, assignment]


class SparseParameter(SparseTensor, Parameter):  # type: ignore[misc]
    """What `Parameter` makes of a sparse tensor."""

    def __repr__(self) -> str:
        return f"Parameter containing:\n{describe(self)}"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return braze._utils._rebuild_parameter, (detach(self), self.requires_grad, {})

    __str__ = __repr__
    __deepcopy__ = deep_copy

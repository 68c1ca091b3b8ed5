"""The sparse tensor: a pattern and dense values, and the two differentiable ways between them and it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import braze
from braze.core.tensor.constants import strided
from braze.core.tensor.layout import dense_layout
from braze.core.tensor.tensors import Tensor, alias, from_node
from braze.sparse.history import tracked
from braze.sparse.patterns import COO, CSR, Pattern

Handler = TypeVar("Handler", bound=Callable[..., Any])
# What answers for each operation that takes a sparse tensor, by the operation's name.
HANDLERS: dict[str, Callable[..., Any]] = {}
# These need no elements, and work as they do on any tensor.
_INHERITED = (
    "__len__", "_version", "device", "dim", "dtype", "element_size", "grad", "grad_fn", "is_cpu",
    "is_cuda", "is_leaf", "is_meta", "itemsize", "ndim", "ndimension", "nelement", "numel", "register_hook",
    "register_post_accumulate_grad_hook", "requires_grad", "requires_grad_", "retain_grad", "shape", "size",
)  # fmt: skip


def refuse(name: str, details: str = "") -> NoReturn:
    raise NotImplementedError(f"{name} does not support sparse tensors{details}; call to_dense() first")


def handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


class Entries:
    """Takes the place of a cell, so that code which goes straight for dense elements fails."""

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern, self.values, self.version = pattern, values, 0

    @property
    def node(self) -> NoReturn:
        refuse("this operation")


class SparseTensor(Tensor):
    """Its `_layout` is that of the dense tensor which it stands for."""

    _cell: Entries  # type: ignore[assignment]
    vars().update({name: vars(Tensor)[name] for name in _INHERITED})
    layout = property(lambda self: self._cell.pattern.layout)
    is_sparse = property(lambda self: self.layout is COO)
    is_sparse_csr = property(lambda self: self.layout is CSR)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__
        if name in ("__get__", "__set__"):
            (name, *_) = (key for key, member in vars(Tensor).items() if member is func.__self__)
            name += "=" * (func.__name__ == "__set__")
        options = dict(kwargs or {})
        if options.pop("out", None) is not None:
            refuse(name, " with out=")
        if name not in HANDLERS:
            refuse(name)
        return HANDLERS[name](*args, **options)


def is_sparse(value: Any) -> bool:
    return isinstance(value, SparseTensor)


def assembled(pattern: Pattern, values: Tensor) -> SparseTensor:
    """Return a sparse tensor on these values' storage, with no history."""
    shape = (*pattern.shape, *values.shape[1:])
    result: SparseTensor = alias(
        from_node(None, dense_layout(shape, values.dtype, values._layout.device)), SparseTensor
    )
    result._cell = result._counter = Entries(pattern, alias(values))  # type: ignore[assignment]
    return result


def packed(pattern: Pattern, values: Tensor, name: str) -> SparseTensor:
    """Return a sparse tensor whose gradient flows to the values."""
    route = values, lambda gradient: looked_up(gradient, pattern)
    return tracked(assembled(pattern, values), name, route, masks=True)


def unpacked(sparse: Any) -> tuple[Pattern, Tensor]:
    """Return the pattern and values whose gradient flows to the tensor.

    A caller must use repeated entries only through their sum, so that each has the sum's gradient.
    """
    pattern = sparse._cell.pattern

    def pullback(gradient: Tensor) -> Tensor:
        if pattern.coalesced or pattern.layout is not COO:
            return packed(pattern, gradient, "Values")
        merged = pattern.merged()
        return packed(merged.pattern, gradient.index_select(0, merged.examples), "Values")

    return pattern, tracked(alias(sparse._cell.values), "Values", (sparse, pullback))


def summed(pattern: Pattern, values: Tensor) -> tuple[Pattern, Tensor]:
    """Return entries as coalesced coordinates, with the repeated ones added up."""
    if pattern.coalesced:
        coordinates = Pattern(COO, pattern.shape, pattern.coordinates(), coalesced=True)
        return pattern if pattern.layout is COO else coordinates, values
    merged = pattern.merged()
    zeros = values.new_zeros((merged.pattern.count, *values.shape[1:]))
    return merged.pattern, zeros.index_add(0, merged.places, values)


def matches(source: Pattern, wanted: Pattern) -> tuple[Tensor, Tensor]:
    """For each wanted entry, return its place in a coalesced pattern, and whether it is there at all."""
    positions, sought = source.positions(), wanted.positions()
    places = braze.searchsorted(positions, sought)
    return places, braze.cat([positions, positions.new_full((1,), -1)])[places] == sought


def looked_up(source: Any, pattern: Pattern) -> Tensor:
    """Return what a tensor of any layout has at each entry of a pattern."""
    if source.layout is strided:
        return pattern.picked(source)
    own, values = unpacked(source)
    if own is pattern and (own.coalesced or own.layout is not COO):
        return values
    if len(own.shape) != len(pattern.shape):
        raise RuntimeError(f"sparse tensors of {len(own.shape)} and {len(pattern.shape)} sparse dimensions")
    own, values = summed(own, values)
    places, found = matches(own, pattern)
    padded = braze.cat([values, values.new_zeros((1, *values.shape[1:]))])
    return padded.index_select(0, places.where(found, own.count))

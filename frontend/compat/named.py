"""Named dimensions, as PyTorch had them before 2.13.

A named tensor is a subclass that overrides `__torch_function__`, so other tensors pay nothing. An operation
with no rule here returns a tensor with no names.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from braze.core.recording.overriding import answering
from braze.core.tensor.tensors import Tensor
from braze.ops.printing import describe

Names: TypeAlias = tuple[str | None, ...]
# Takes the tensor, the other arguments with names turned into positions, and the result.
Rule: TypeAlias = Callable[[Tensor, Sequence[Any], dict[str, Any], Tensor], Sequence[str | None]]


class NamedTensor(Tensor):
    __slots__ = ()
    _names: Names

    def __repr__(self) -> str:
        return describe(self, f"names={self._names}")

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with answering(subclasses=False):
            return _named_call(func, args, kwargs or {})


def _set_names(tensor: Tensor, names: Sequence[str | None]) -> Tensor:
    given = [name for name in names if name is not None]
    if len(names) != tensor.ndim:
        raise RuntimeError(
            f"got the {len(names)} names {list(names)} for a tensor of {tensor.ndim} dimensions"
        )
    if len(set(given)) < len(given) or not all(
        isinstance(name, str) and name.isidentifier() for name in given
    ):
        raise RuntimeError(f"names must be distinct identifiers, not {list(names)}")
    vars(tensor).pop("_names", None)
    tensor.__class__ = NamedTensor if given else Tensor
    if given:
        tensor._names = tuple(names)
    return tensor


def _plain(tensor: Tensor) -> Any:
    return tensor.as_subclass(Tensor)


def _spelled_out(names: Sequence[Any], rest: Callable[[int, int], Sequence[Any]]) -> list[Any]:
    """Replace an ellipsis by `rest(names before it, names after it)`."""
    names = [... if name == "..." else name for name in names]
    if ... not in names:
        return list(names)
    at = names.index(...)
    return [*names[:at], *rest(at, len(names) - at - 1), *names[at + 1 :]]


def _position(tensor: Tensor, given: Any) -> Any:
    if isinstance(given, (tuple, list)) and any(isinstance(item, str) for item in given):
        return tuple(_position(tensor, item) for item in given)
    if isinstance(given, str) and given not in tensor.names:
        raise RuntimeError(f"Name {given!r} not found in Tensor{list(tensor.names)}.")
    return tensor.names.index(given) if isinstance(given, str) else given


def _renamed(tensor: Tensor, names: Sequence[Any], changes: dict[str, str | None]) -> list[Any]:
    if names and changes:
        raise RuntimeError("rename takes names by position or by keyword, not both")
    if changes:
        by_position = {_position(tensor, old): new for old, new in changes.items()}
        return [by_position.get(dim, name) for dim, name in enumerate(tensor.names)]
    if tuple(names) == (None,):
        return [None] * tensor.ndim
    return _spelled_out(names, lambda before, after: tensor.names[before : tensor.ndim - after])


def rename(self: Tensor, /, *names: Any, **changes: str | None) -> Tensor:
    return _set_names(_plain(self), _renamed(self, names, changes))


def rename_(self: Tensor, /, *names: Any, **changes: str | None) -> Tensor:
    if type(self) not in (Tensor, NamedTensor):
        raise NotImplementedError(f"rename_: a {type(self).__name__} cannot have names")
    return _set_names(self, _renamed(self, names, changes))


def refine_names(self: Tensor, *names: Any) -> Tensor:
    result = rename(self, *names)
    if any(old not in (None, new) for old, new in zip(self.names, result.names)):
        raise RuntimeError(f"refine_names: cannot refine {list(self.names)} to {list(result.names)}")
    return result


def align_to(self: Tensor, *names: Any) -> Tensor:
    order = _spelled_out(names, lambda *_: [dim for dim, name in enumerate(self.names) if name not in names])
    dims = [_position(self, item) if item in self.names or isinstance(item, int) else None for item in order]
    if sorted(dim for dim in dims if dim is not None) != list(range(self.ndim)):
        raise RuntimeError(f"align_to: each dimension of {list(self.names)} must appear in {list(names)}")
    result = _plain(self).permute([dim for dim in dims if dim is not None])
    result = result[tuple(None if dim is None else slice(None) for dim in dims)]
    return _set_names(result, [self.names[item] if isinstance(item, int) else item for item in order])


def align_as(self: Tensor, other: Tensor) -> Tensor:
    return align_to(self, *other.names)


def _unified(everyone: Sequence[Names]) -> list[str | None]:
    rank = max(map(len, everyone))
    columns = [set(column) - {None} for column in zip(*((None,) * (rank - len(n)) + n for n in everyone))]
    if any(len(column) > 1 for column in columns):
        raise RuntimeError(f"Error when attempting to broadcast dims {' and '.join(map(str, everyone))}")
    return [column.pop() if column else None for column in columns]


def _broadcast(
    x: Tensor, arguments: Sequence[Any], options: dict[str, Any], result: Tensor
) -> list[str | None]:
    return _unified(
        [(None,) * result.ndim, *(item.names for item in (x, *arguments) if isinstance(item, Tensor))]
    )


def _reduced(
    x: Tensor, arguments: Sequence[Any], options: dict[str, Any], result: Tensor
) -> Sequence[str | None]:
    if result.ndim >= x.ndim:
        return _broadcast(x, arguments, options, result)
    dims = options.get("dim", arguments[0] if arguments else range(x.ndim))
    gone = (
        {dim % x.ndim for dim in ([dims] if isinstance(dims, int) else dims)}
        if result.ndim
        else range(x.ndim)
    )
    return [name for dim, name in enumerate(x.names) if dim not in gone]


def _transposed(
    x: Tensor, arguments: Sequence[Any], options: dict[str, Any], result: Tensor
) -> list[str | None]:
    names, (first, second) = list(x.names), (*arguments, *options.values()) or (0, -1)
    names[first], names[second] = names[second], names[first]
    return names


def _multiplied(
    x: Tensor, arguments: Sequence[Any], options: dict[str, Any], result: Tensor
) -> list[str | None]:
    left, right = x.names, arguments[0].names
    return [*_unified([left[:-2], right[:-2]]), *left[-2:-1], *right[1:][-1:]]


def _indexed(
    x: Tensor, arguments: Sequence[Any], options: dict[str, Any], result: Tensor
) -> list[str | None]:
    key = arguments[0] if isinstance(arguments[0], tuple) else arguments[:1]
    if not all(item is None or item is ... or type(item) in (int, slice) for item in key):
        raise RuntimeError(
            "advanced indexing does not support named tensors; drop the names with rename(None)"
        )
    spare = x.ndim - sum(type(item) in (int, slice) for item in key)
    rest = iter(x.names)
    seen = [
        (item, None if item is None else next(rest))
        for item in _spelled_out(key, lambda *_: [slice(None)] * spare)
    ]
    return [*(name for item, name in seen if type(item) is not int), *rest]


def _squeezed(
    x: Tensor, arguments: Sequence[Any], options: dict[str, Any], result: Tensor
) -> Sequence[str | None]:
    return _reduced(x, arguments or [[dim for dim in range(x.ndim) if x.shape[dim] == 1]], options, result)


_OPERATORS = "add sub mul truediv floordiv mod pow and or xor".split()  # noqa: SIM905
_RULES: dict[Rule, str] = {
    _broadcast: " ".join(f"__{name}__ __r{name}__" for name in _OPERATORS)
    + " __eq__ __ne__ __lt__ __le__ __gt__ __ge__ abs bitwise_not acos add asin atan atan2 bool "
    "ceil chunk clamp clone contiguous cos cosh cpu cuda cumprod cumsum detach div double eq erf exp expm1 "
    "float floor ge gt half int le log log10 log1p log2 log_softmax long lt masked_fill maximum minimum "
    "mul narrow ne neg ones_like pow rand_like randn_like reciprocal relu remainder round rsqrt sigmoid "
    "sign sin sinh size softmax split sqrt square stride sub tan tanh to trunc zeros_like",
    _reduced: "all amax amin any argmax argmin logsumexp max mean median min prod select std sum unbind var",
    _transposed: "t transpose",
    _multiplied: "__matmul__ bmm matmul mm mv",
    _indexed: "__getitem__",
    _squeezed: "squeeze",
}


_RULE_OF = {name: rule for rule, listed in _RULES.items() for name in listed.split()}


def _named_call(operation: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    rule = _RULE_OF.get(operation.__name__)
    if rule is None or not arguments or not isinstance(arguments[0], Tensor):
        return operation(*arguments, **options)
    x, *rest = arguments
    if operation.__name__ not in ("to", "cuda"):  # Their strings name devices.
        rest = [_position(x, item) for item in rest]
        options = {name: _position(x, item) if "dim" in name else item for name, item in options.items()}
    plain = (_plain(item) if type(item) is NamedTensor else item for item in (x, *rest))
    result = operation(*plain, **options)
    for item in result if isinstance(result, tuple) else (result,):
        if type(item) is Tensor:
            _set_names(item, rule(x, rest, options, item))
    return result

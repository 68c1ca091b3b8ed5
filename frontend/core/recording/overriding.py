"""`__torch_function__`: let a subclass, a look-alike or a mode answer for a public function.

Plain tensors do not come here. Composites find no shortcut for other types, other functions look at their
arguments' types once, and methods are intercepted by a base class that only overriding subclasses have.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from types import EllipsisType, FunctionType, NoneType
from typing import Any

from braze.core.tensor.devices import device
from braze.core.tensor.size import Size
from braze.core.tensor.tensors import Tensor
from braze.ir import Value, dtypes

# The classes of tensor that override nothing, and with them all types that are known not to.
PLAIN_TENSORS: set[type] = {Tensor}
PLAIN = {Tensor, Value, Size, dtypes.dtype, device, int, float, bool, str, slice, NoneType, EllipsisType}
# A subclass sees these as it would without `__torch_function__`.
NOT_INTERCEPTED = {
    "__class__", "__hash__", "__init_subclass__", "__new__", "__torch_function__", "_make_subclass",
    "as_subclass", "realize",
}  # fmt: skip


class _State(threading.local):
    subclasses_answer = modes_answer = True
    modes: tuple[Any, ...] = ()  # The innermost is last.


state = _State()
# The modes that are entered, in any thread. While there is one, no call takes a shortcut.
entered_modes: list[Any] = []


def disabled(func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """The `__torch_function__` of a subclass whose operations give plain tensors."""
    with answering(subclasses=False):
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def answering(**switches: bool) -> Iterator[None]:
    """Switch the overrides of `subclasses` or of `modes` off or on, within a block."""
    before = state.subclasses_answer, state.modes_answer
    state.subclasses_answer = switches.get("subclasses", state.subclasses_answer)
    state.modes_answer = switches.get("modes", state.modes_answer)
    try:
        yield
    finally:
        state.subclasses_answer, state.modes_answer = before


def overriders(arguments: Iterable[Any]) -> list[Any]:
    """Return one argument of each overriding type: subclasses before their bases, else from left to right."""
    found: list[Any] = []
    for argument in arguments if state.subclasses_answer else ():
        for item in argument if isinstance(argument, (tuple, list)) else (argument,):
            kind = type(item)
            if kind in PLAIN or getattr(kind, "__torch_function__", disabled) is disabled:
                continue
            if kind not in map(type, found):
                bases = [position for position, other in enumerate(found) if isinstance(item, type(other))]
                found.insert(bases[0] if bases else len(found), item)
    return found


def active_mode() -> Any:
    return state.modes[-1] if state.modes and state.modes_answer else None


def answer(function: Any, found: list[Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Return what the innermost mode, or else the first willing overrider, makes of a call."""
    types = tuple(map(type, found))
    # PyTorch leaves out `kwargs` when there are none, and overrides give it a default.
    details = (function, types, arguments, options) if options else (function, types, arguments)
    if (mode := active_mode()) is not None:
        outer, state.modes = state.modes, state.modes[:-1]
        try:
            result = mode.__torch_function__(*details)
        finally:
            state.modes = outer
        if result is not NotImplemented:
            return result
    for overrider in found:
        if (result := overrider.__torch_function__(*details)) is not NotImplemented:
            return result
    if function.__name__.startswith("__") and len(arguments) == 2:
        return NotImplemented  # An operator, whose other operand may still know what to do.
    raise TypeError(
        f"no implementation found for 'torch.{function.__name__}' "
        f"on types that implement __torch_function__: {list(types)}"
    )


def _checked(public: Any, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    found = overriders((*arguments, *options.values()))
    if found or active_mode() is not None:
        return answer(public, found, arguments, options)
    return function(*arguments, **options)


def overridable(function: Callable[..., Any], takes_tensors: bool = True) -> Callable[..., Any]:
    """Return a public function that overriders are asked about. Without `takes_tensors`, only modes are."""
    is_plain, are_plain = PLAIN.__contains__, PLAIN.issuperset

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if entered_modes:
            if takes_tensors:
                return _checked(call, function, arguments, options)
            if active_mode() is not None:
                return answer(call, [], arguments, options)
        elif takes_tensors:
            for argument in (*arguments, *options.values()) if options else arguments:
                if is_plain(kind := type(argument)):
                    continue
                if (kind is not tuple and kind is not list) or not are_plain(map(type, argument)):
                    return _checked(call, function, arguments, options)
        return function(*arguments, **options)

    return call


def intercepting(member: Any) -> Any:
    """Return a method or property that asks overriders before it does what `member` does."""
    if isinstance(member, property):
        get, set_, delete = (
            lambda self, *value, public=public: _checked(public, public, (self, *value), {})
            for public in (member.__get__, member.__set__, member.__delete__)
        )
        return property(get, member.fset and set_, member.fdel and delete, member.__doc__)

    @functools.wraps(member)
    def call(*arguments: Any, **options: Any) -> Any:
        return _checked(member, member, arguments, options)

    return call


def interceptable() -> dict[str, Any]:
    """Return the members of Tensor that overriders are asked about."""
    return {
        name: member
        for name, member in vars(Tensor).items()
        if isinstance(member, (FunctionType, property)) and name not in NOT_INTERCEPTED
    }


@functools.cache
def intercepting_base() -> type[Tensor]:
    """Return the class that comes just before Tensor among an overriding subclass's bases."""
    members = {name: intercepting(member) for name, member in interceptable().items()}
    members |= {"__slots__": (), "__hash__": object.__hash__, "__module__": __name__}
    return type("Intercepting", (Tensor,), members)


def adopt(cls: Any, /, **options: Any) -> None:
    """Tensor's `__init_subclass__`."""
    super(Tensor, cls).__init_subclass__(**options)
    if cls.__module__ == __name__:
        return
    if cls.__torch_function__ is disabled:
        PLAIN_TENSORS.add(cls)
        PLAIN.add(cls)
    elif not issubclass(cls, base := intercepting_base()):
        bases = [base if own is Tensor else own for own in cls.__bases__]
        cls.__bases__ = tuple(bases if base in bases else [*bases, base])


def default(cls: type[Tensor], func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Call the function as if all tensors were plain, and give its results this class."""
    if not all(issubclass(cls, kind) for kind in types):
        return NotImplemented
    with answering(subclasses=False):
        result = func(*args, **kwargs or {})
        # A tensor's gradient is an object of its own, which a caller may compare by identity.
        return result if func == vars(Tensor)["grad"].__get__ else _converted(result, cls)


def _converted(result: Any, cls: type[Tensor]) -> Any:
    if isinstance(result, Tensor) and not isinstance(result, cls):
        return result.as_subclass(cls)
    if isinstance(result, (tuple, list)) and not isinstance(result, Size):
        return getattr(type(result), "_make", type(result))([_converted(item, cls) for item in result])
    return result

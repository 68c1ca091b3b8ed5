"""`__torch_function__`: let a subclass, a look-alike or a mode answer for a public function.

Plain tensors do not come here. Composites find no shortcut for other types, other functions look at their
arguments' types once, and methods are intercepted by a base class that only overriding subclasses have.
Modes are asked through `detours.py`.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from types import EllipsisType, FunctionType, NoneType
from typing import Any, TypeVar, cast

from braze.core.tensor.devices import device
from braze.core.tensor.pickled_names import shared_with_torch
from braze.core.tensor.size import Size
from braze.core.tensor.tensors import Tensor, alias
from braze.ir import Value, dtypes

Function = TypeVar("Function", bound=Callable[..., Any])

# The classes of tensor that override nothing, and with them all types that are known not to.
PLAIN_TENSORS: set[type] = {Tensor}
PLAIN = {Tensor, Value, Size, dtypes.dtype, device, int, float, bool, str, slice, NoneType, EllipsisType}
# A subclass sees these as it would without `__torch_function__`.
NOT_INTERCEPTED = {
    "__class__", "__hash__", "__init_subclass__", "__new__", "__torch_function__", "_make_subclass",
    "as_subclass", "realize",
}  # fmt: skip


# PyTorch shows these operators as the methods that they stand for.
SHOWN_AS = {
    "__add__": "add", "__radd__": "add", "__iadd__": "add_", "__sub__": "sub", "__isub__": "sub_",
    "__mul__": "mul", "__rmul__": "mul", "__imul__": "mul_", "__truediv__": "div", "__itruediv__": "div_",
    "__ifloordiv__": "floor_divide_", "__mod__": "remainder", "__imod__": "remainder_",
    "__matmul__": "matmul", "__ne__": "ne", "__lt__": "lt", "__le__": "le", "__gt__": "gt", "__ge__": "ge",
    "__pos__": "positive", "__abs__": "abs",
}  # fmt: skip


class _State(threading.local):
    subclasses_answer = modes_answer = True
    modes: tuple[Any, ...] = ()  # The innermost is last.


state = _State()
# The modes that are entered, in any thread. While there is one, public functions take their detours.
entered_modes: list[Any] = []
# The public functions, each with whether overriders among its arguments are asked, or only modes.
public_functions: dict[Any, bool] = {}
# Called when there are more public functions or members.
listeners: list[Callable[[], None]] = []


def show_to_modes(function: Any, takes_tensors: bool = True) -> None:
    public_functions[function] = takes_tensors
    for listener in listeners:
        listener()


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


def new_leaf(data: Tensor, cls: type[Tensor], requires_grad: bool) -> Any:
    """Return a `cls` on the same storage. Its override is not asked, since its attributes are not set yet."""
    if cls in PLAIN_TENSORS:
        return alias(data, cls).requires_grad_(requires_grad)
    with answering(subclasses=False, modes=False):
        return alias(data, cls).requires_grad_(requires_grad)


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


def answer(
    function: Any,
    found: list[Any],
    arguments: tuple[Any, ...],
    options: dict[str, Any],
    with_options: bool = False,
) -> Any:
    """Return what the innermost mode, or else the first willing overrider, makes of a call."""
    types = tuple(map(type, found))
    # PyTorch leaves out `kwargs` when there are none, and overrides give it a default.
    details = (
        (function, types, arguments, options) if options or with_options else (function, types, arguments)
    )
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


def shown_as(member: Any, arguments: tuple[Any, ...]) -> Any:
    """Return the function that overriders are told of when a method is called."""
    name = SHOWN_AS.get(getattr(member, "__name__", ""))
    # Only an operator can leave a foreign operand to answer for itself.
    if name and (
        isinstance(other := arguments[-1], (Tensor, int, float, complex))
        or hasattr(other, "__torch_function__")
    ):
        return getattr(Tensor, name)
    return member


def _checked(public: Any, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    found = overriders((*arguments, *options.values()))
    if found or active_mode() is not None:
        return answer(shown_as(public, arguments), found, arguments, options)
    return function(*arguments, **options)


def overridable(function: Callable[..., Any], takes_tensors: bool = True) -> Callable[..., Any]:
    """Return a public function that overriders are asked about. Without `takes_tensors`, only modes are."""
    is_plain, are_plain = PLAIN.__contains__, PLAIN.issuperset

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if takes_tensors:
            for argument in (*arguments, *options.values()) if options else arguments:
                if is_plain(kind := type(argument)):
                    continue
                if (kind is not tuple and kind is not list) or not are_plain(map(type, argument)):
                    return _checked(call, function, arguments, options)
        return function(*arguments, **options)

    show_to_modes(call, takes_tensors)
    return call


def overridable_by_keyword(function: Function) -> Function:
    """Return a function whose overriders get every argument by name, as they do from `nn.init`."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        found = overriders((*arguments, *options.values()))
        if not found and active_mode() is None:
            return function(*arguments, **options)
        bound = inspect.signature(function).bind(*arguments, **options)
        bound.apply_defaults()
        return answer(call, found, (), bound.arguments)

    # Modes tell these functions by their module.
    return cast(Function, shared_with_torch(call))


def copy_of(function: Any) -> Any:
    """Return another function object that does the same."""
    if type(function) is not FunctionType:
        return function
    twin = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    twin.__kwdefaults__, twin.__doc__ = function.__kwdefaults__, function.__doc__
    twin.__annotations__, twin.__module__ = function.__annotations__, function.__module__
    vars(twin).update(vars(function))
    return twin


def intercepting(name: str, member: Any) -> Any:
    """Return a method or property that asks overriders before it does what `member` does."""
    if isinstance(member, property):
        get, set_, delete = (
            lambda self, *value, public=public: _checked(public, public, (self, *value), {})
            for public in (member.__get__, member.__set__, member.__delete__)
        )
        return property(get, member.fset and set_, member.fdel and delete, member.__doc__)
    forward = vars(Tensor).get(f"__{name[3:]}") if name.startswith("__r") else None

    @functools.wraps(member)
    def call(*arguments: Any, **options: Any) -> Any:
        # Python asks a subclass on the right first, since this class has reflected operators of its own.
        if forward and isinstance(arguments[-1], Tensor):
            return _checked(forward, forward, arguments[::-1], options)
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
    members = {name: intercepting(name, member) for name, member in interceptable().items()}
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

"""`@composite`: turn a function over IR values into an operation on tensors.

The function is traced once per signature, which gives its result types and its errors; after that a
call is a dictionary lookup and one node. Called with IR values, it simply runs, so composites nest.
Each parameter's annotation says how its argument is treated:

- `Value`: a tensor, or a list of them.
- `Operand`: a tensor or a Python number. A number is a run-time argument, so it may change for free;
  the function sees it as a weak 0-d value and cannot branch on it.
- `Index`, `Shape`: sizes, which become symbols if they change. Never call `int()` on one.
- anything else: fixed in the trace, so each new value compiles anew. A tensor is refused there.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, overload
from weakref import WeakKeyDictionary

import numpy as np

from braze.core.recording import overriding
from braze.core.recording.applying import apply
from braze.core.recording.calls import Body, Call, Results
from braze.core.recording.overriding import PLAIN_TENSORS
from braze.core.recording.readers import reader_for
from braze.core.recording.result_strides import Rule
from braze.core.recording.roles import OPERAND, SIZE, STATIC, TENSOR, as_users_see_it, parameters, roles_of
from braze.core.recording.saving import Saves, Saving
from braze.core.recording.writes import write_out
from braze.core.tensor.layout import Layout
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Value, dtypes, from_parts
from braze.ir.symbolic import Expr
from braze.runtime.bounded import remember
from braze.runtime.callers import frames_from
from braze.runtime.memory import require_room

AUTOCASTS = (None, "low", "float32", "float32 on cpu", "float32 on cuda")
# NumPy's names for arguments, which PyTorch accepts too.
SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}
CALLS_PER_COMPOSITE = 4096


class _Tracing(Exception):
    """An argument is an IR value."""


class _Slot:
    """Where a tensor, number or size stood among the arguments."""

    def __init__(self, name: str) -> None:
        self.name = name


TENSOR_SLOT, NUMBER_SLOT, SIZE_SLOT = _Slot("tensor"), _Slot("number"), _Slot("size")
COMPLEX_SLOT = _Slot("two numbers")


def _normalised(argument: Any, role: str, definition: Composite) -> Any:
    """Return an argument as a tensor, a plain Python value, or a tuple of those."""
    name = definition.name
    if isinstance(argument, (Value, Expr)):
        raise _Tracing
    if isinstance(argument, (tuple, list, range)):
        return tuple([_normalised(item, role, definition) for item in argument])
    if isinstance(argument, Tensor):
        if role in (TENSOR, OPERAND):
            return argument
        if role is STATIC and not definition.reads_numbers:
            raise TypeError(f"{name}: got a tensor for a fixed argument; annotate it as Value or Operand")
        if argument.numel() != 1 or (modes.grad_enabled and argument.requires_grad):
            what = "that requires grad" if argument.numel() == 1 else f"of shape {list(argument.shape)}"
            raise TypeError(f"{name}: got a tensor {what} where a number is expected")
        return _normalised(argument.item(), role, definition)
    if isinstance(argument, np.generic):
        argument = argument.item()
    if role is OPERAND and isinstance(argument, complex):
        return complex(argument)
    if role is OPERAND and isinstance(argument, (int, float)):
        if isinstance(argument, int) and not -(1 << 63) <= argument < 1 << 63:
            raise OverflowError(f"{name}: the integer {argument} does not fit in int64")
        return (
            argument
            if type(argument) is bool
            else int(argument)
            if isinstance(argument, int)
            else float(argument)
        )
    if role in (TENSOR, OPERAND) and argument is not None:
        raise TypeError(
            f"{name}: expected a tensor{' or a number' * (role is OPERAND)}, not {type(argument).__name__}"
        )
    if role is SIZE and isinstance(argument, float):
        raise TypeError(f"{name}: expected an integer size, not the float {argument}")
    return argument


def _key(argument: Any, role: str, tensors: list[Tensor], numbers: list[Any]) -> Any:
    """Return what identifies a normalised argument, and collect its tensors and run-time numbers."""
    kind = type(argument)
    if kind is tuple:
        return tuple([_key(item, role, tensors, numbers) for item in argument])
    if isinstance(argument, Tensor):
        tensors.append(argument)
        return argument._layout
    if role is OPERAND and argument is not None:
        numbers += (argument.real, argument.imag) if kind is complex else (argument,)
        return kind
    # As dictionary keys 1, 1.0 and True are equal, and so are 0.0 and -0.0.
    return (kind, repr(argument)) if kind in (float, bool, complex) else argument


def _template(argument: Any, role: str, sizes: list[int]) -> Any:
    if type(argument) is tuple:
        return tuple(_template(item, role, sizes) for item in argument)
    if isinstance(argument, Tensor):
        return TENSOR_SLOT
    if role is SIZE and type(argument) is int:
        sizes.append(argument)
        return SIZE_SLOT
    if role is OPERAND and argument is not None:
        return COMPLEX_SLOT if type(argument) is complex else NUMBER_SLOT
    return argument


def _filled(template: Any, sources: dict[_Slot, Iterator[Any]]) -> Any:
    if type(template) is tuple:
        return tuple(_filled(item, sources) for item in template)
    if template is COMPLEX_SLOT:
        return from_parts(next(sources[NUMBER_SLOT]), next(sources[NUMBER_SLOT]))
    return next(sources[template]) if type(template) is _Slot else template


def _packer(result: Any) -> Callable[[list[Tensor]], Any] | None:
    if isinstance(result, Value):
        return None
    present = [item is not None for item in result]
    build = getattr(type(result), "_make", type(result))

    def pack(tensors: list[Tensor]) -> Any:
        remaining = iter(tensors)
        return build([next(remaining) if flag else None for flag in present])

    return pack


class _Form(NamedTuple):
    """All that makes a `Call`, but for its tensors' layouts."""

    family: Any
    body: Body
    number_types: tuple[dtypes.dtype, ...]
    sizes: tuple[int, ...]
    rule: bool | Rule
    device: str | None


def _unsized(shortcut: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*[(Layout, item.device) if type(item) is Layout else item for item in shortcut],)


class Composite:
    dispatch: Callable[..., Any]

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        keeps_layout: bool | Rule,
        autocast: str | None,
        saves: Saving,
        local_names: dict[str, Any],
    ) -> None:
        if function.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
            raise TypeError(f"the composite {name} must name each parameter; pass several tensors as a list")
        if autocast not in AUTOCASTS:
            raise ValueError(f"the composite {name} has autocast={autocast!r}, not one of {AUTOCASTS}")
        self.function = function
        self.name = name
        self.keeps_layout = keeps_layout
        self.autocast, _, self.autocast_device = (autocast or "").partition(" on ")
        self.saves = saves
        self.local_names = local_names
        # PyTorch's own operations take a one-element tensor wherever they take a number.
        self.reads_numbers = function.__module__.startswith("braze.")
        self.calls: dict[Any, Call] = {}
        self.shortcuts: dict[Any, Call] = {}
        self.forms: dict[Any, _Form] = {}
        self.readers: dict[tuple[Any, ...], Callable[..., Any]] = {}
        _shortcuts.extend((self.shortcuts, self.forms))
        # Filled by the first call, when the names in the annotations all exist.
        self.role_of: dict[str, str] = {}
        self.positional: list[str] = []

    def reader(self, kinds: tuple[Any, ...], options: dict[str, Any]) -> Callable[..., Any]:
        """Return what handles arguments of these types, which the names of the `options` follow."""
        count = len(kinds) - 2 * len(options)
        if not self.role_of or count > len(self.positional) or not options.keys() <= self.role_of.keys():
            return self.general_call
        roles = [*self.positional[:count], *map(self.role_of.__getitem__, options)]
        helpers = {"find": self.shortcuts.get, "resized": self.resized, "general": self.general_call}
        reader = reader_for(kinds[: len(roles)], roles, list(options), helpers | {"apply": apply})
        return remember(self.readers, kinds, reader or self.general_call)

    def general_call(self, arguments: tuple[Any, ...], options: dict[str, Any], shortcut: Any = None) -> Any:
        """Handle a call that has no shortcut."""
        found = overriding.overriders((*arguments, *options.values()))
        if found and Value not in map(type, arguments):
            return overriding.answer(self.dispatch, found, arguments, options)
        if not self.role_of:
            roles = roles_of(self.function, self.local_names)
            self.positional[:] = [roles[name] for name in parameters(self.function)[0]]
            self.role_of.update(roles)
        return self.slow_call(arguments, options, shortcut)

    def slow_call(self, arguments: tuple[Any, ...], options: dict[str, Any], shortcut: Any = None) -> Any:
        """Handle any arguments. If they needed no change, file their call under the key `shortcut`."""
        if "out" in options and "out" not in self.role_of:
            out = options.pop("out")
            result = self.slow_call(arguments, options)
            return result if out is None else write_out(out, result, self.name)
        names = tuple([name if name in self.role_of else SYNONYMS.get(name, name) for name in options])
        if len(set(names)) < len(names):
            raise TypeError(f"{self.name}() got one argument under two of the names {list(options)}")
        try:
            roles = [*self.positional[: len(arguments)], *[self.role_of[name] for name in names]]
        except KeyError as error:
            raise TypeError(f"{self.name}() got an unexpected keyword argument {error}") from None
        if len(arguments) > len(self.positional):
            if (renamed := self._with_scales_by_name(arguments)) is not None:
                return self.slow_call(renamed[0], {**options, **renamed[1]})
            raise TypeError(
                f"{self.name}() takes {len(self.positional)} positional arguments, not {len(arguments)}"
            )
        try:
            given = [_normalised(x, role, self) for x, role in zip((*arguments, *options.values()), roles)]
        except _Tracing:
            return self.function(*arguments, **dict(zip(names, options.values())))
        if self.autocast and modes.autocast:
            given = [self._autocast(argument) for argument in given]
        tensors: list[Tensor] = []
        numbers: list[Any] = []
        key = (*[_key(argument, role, tensors, numbers) for argument, role in zip(given, roles)], *names)
        if len({tensor._layout.device for tensor in tensors}) > 1:
            given = self._on_one_device(given, tensors)
            return self.slow_call(tuple(given[: len(arguments)]), dict(zip(names, given[len(arguments) :])))
        key = (dtypes.default_float(), len(names), *key)
        call = self.calls.get(key)
        if call is None or shortcut is not None:
            form = self._form(given, roles, names, tensors, numbers)
            call = call or remember(self.calls, key, self._call_of(form, tensors), CALLS_PER_COMPOSITE)
            if shortcut is not None:
                remember(self.shortcuts, shortcut, call, CALLS_PER_COMPOSITE)
                remember(self.forms, _unsized(shortcut), form, CALLS_PER_COMPOSITE)
        return apply(call, tensors, tuple(numbers))

    def resized(self, shortcut: tuple[Any, ...], tensors: Sequence[Tensor]) -> Call | None:
        """Return the call for plain arguments that differ from an earlier call's only in their layouts."""
        if (form := self.forms.get(_unsized(shortcut))) is None:
            return None
        return remember(self.shortcuts, shortcut, self._call_of(form, tensors), CALLS_PER_COMPOSITE)

    def _with_scales_by_name(self, arguments: tuple[Any, ...]) -> tuple[Any, dict[str, Any]] | None:
        """Translate PyTorch's older forms, such as `add_(alpha, other)`, where scales precede tensors."""
        tensors = tuple(x for x in arguments if isinstance(x, Tensor))
        scales = [x for x in arguments if not isinstance(x, Tensor)]
        names = [name for name, role in list(self.role_of.items())[len(self.positional) :] if role is OPERAND]
        fits = len(tensors) == len(self.positional) and len(scales) <= len(names)
        return (tensors, dict(zip(names, scales))) if fits and isinstance(arguments[-1], Tensor) else None

    def _autocast(self, argument: Any) -> Any:
        if type(argument) is tuple:
            return tuple(map(self._autocast, argument))
        if isinstance(argument, Tensor) and argument.dtype in (
            dtypes.float32,
            dtypes.float16,
            dtypes.bfloat16,
        ):
            low = modes.autocast.get(argument.device.type)
            if low is not None and self.autocast_device in ("", argument.device.type):
                return argument.to(low if self.autocast == "low" else dtypes.float32)
        return argument

    def _on_one_device(self, given: list[Any], tensors: list[Tensor]) -> list[Any]:
        """Move 0-d CPU tensors, the only ones that may meet another device's."""
        devices = sorted({x._layout.device for x in tensors if x.ndim or x._layout.device != "cpu"})
        if len(devices) > 1:
            raise RuntimeError(
                f"{self.name}: Expected all tensors to be on the same device, "
                f"but found at least two devices, {devices[1]} and {devices[0]}!"
            )

        def moved(argument: Any) -> Any:
            if type(argument) is tuple:
                return tuple(map(moved, argument))
            return argument.to(devices[0]) if isinstance(argument, Tensor) else argument

        return [moved(argument) for argument in given]

    def _form(
        self,
        given: list[Any],
        roles: list[str],
        names: tuple[str, ...],
        tensors: list[Tensor],
        numbers: list[Any],
    ) -> _Form:
        own_sizes: list[int] = []
        template = tuple(_template(argument, role, own_sizes) for argument, role in zip(given, roles))
        count = len(template) - len(names)

        def body(values: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:
            filled = _filled(
                template, {TENSOR_SLOT: iter(values), NUMBER_SLOT: iter(numbers), SIZE_SLOT: iter(sizes)}
            )
            result = self.function(*filled[:count], **dict(zip(names, filled[count:])))
            results = Results([result] if isinstance(result, Value) else [x for x in result if x is not None])
            results.pack = _packer(result)
            return results

        number_types = tuple(dtypes.OF_NUMBER[type(number)] for number in numbers)
        family = (self, _key(template, STATIC, [], []), names, number_types)
        device = None if tensors else dict(zip(names, given[count:])).get("device", "cpu")
        rule = self._layout_rule(template[:count], dict(zip(names, template[count:])))
        return _Form(family, body, number_types, tuple(own_sizes), rule, device)

    def _call_of(self, form: _Form, tensors: Sequence[Tensor]) -> Call:
        family, body, number_types, sizes, rule, device = form
        layouts = [tensor._layout for tensor in tensors]
        try:
            call = Call(self.name, family, body, layouts, number_types, sizes, rule, device, self.saves)
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            if error.args and not str(error).startswith(self.name):
                error.args = (f"{self.name}: {error}",)
            raise
        if device == "cpu":
            require_room(call.type.nbytes, self.name)
        return call

    def _layout_rule(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> bool | Rule:
        if isinstance(self.keeps_layout, bool):
            return self.keeps_layout
        given = dict(zip(self.role_of, arguments), **options)
        wanted = given.keys() & parameters(self.keeps_layout)[1]
        return functools.partial(self.keeps_layout, **{name: given[name] for name in wanted})


_shortcuts: list[dict[Any, Any]] = []


def forget_shortcuts() -> None:
    """Make every call look at the default dtype again."""
    for shortcuts in _shortcuts:
        shortcuts.clear()


def _dispatcher(definition: Composite) -> Callable[..., Any]:
    """Return the function that users call. Plain arguments find their call here, or through a reader."""
    shortcuts, readers, autocasts = definition.shortcuts, definition.readers, definition.autocast

    def dispatch(*arguments: Any, **options: Any) -> Any:
        if autocasts and modes.autocast:
            return definition.general_call(arguments, options)
        if options:
            kinds = (*map(type, arguments), *map(type, options.values()), *options)
        else:
            # Most calls are on a few tensors and nothing else, and need no reader.
            count, call = len(arguments), None
            if count == 1:
                if type(x := arguments[0]) in PLAIN_TENSORS:
                    call = shortcuts.get((0, x._layout))
            elif count == 3:
                x, y, z = arguments
                if type(z) in PLAIN_TENSORS and type(y) in PLAIN_TENSORS and type(x) in PLAIN_TENSORS:
                    call = shortcuts.get((0, x._layout, y._layout, z._layout))
            if call is not None:
                return apply(call, arguments, ())
            kinds = (type(arguments[0]), type(arguments[1])) if count == 2 else (*map(type, arguments),)
        return (readers.get(kinds) or definition.reader(kinds, options))(arguments, options)

    _definitions[dispatch], definition.dispatch = definition, dispatch
    functools.update_wrapper(dispatch, as_users_see_it(definition.function))
    if "<locals>" in dispatch.__qualname__:  # Made by a function that makes a family of them.
        dispatch.__name__ = definition.name
    return dispatch


_definitions: WeakKeyDictionary[Callable[..., Any], Composite] = WeakKeyDictionary()


def is_composite(function: Callable[..., Any]) -> bool:
    return function in _definitions


def definition_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function over IR values that a composite was made from."""
    return _definitions[function].function


def as_operator(
    function: Callable[..., Any], general: Callable[..., Any], reflected: bool
) -> Callable[..., Any]:
    """Return a method like `general`, which calls `function` on two operands, but quicker on plain ones."""
    if (definition := _definitions.get(function)) is None:
        return general
    find, resized, autocasts = definition.shortcuts.get, definition.resized, definition.autocast

    def method(self: Tensor, other: Any) -> Tensor:
        kind = type(other)
        if autocasts and modes.autocast:
            pass
        elif kind is float or (kind is int and -(1 << 63) <= other < 1 << 63):
            key = (0, kind, self._layout) if reflected else (0, self._layout, kind)
            if call := find(key) or resized(key, (self,)):
                return apply(call, (self,), (other,))  # type: ignore[no-any-return]
        elif not reflected and kind in PLAIN_TENSORS:
            key = (0, self._layout, other._layout)
            if call := find(key) or resized(key, (self, other)):
                return apply(call, (self, other), ())  # type: ignore[no-any-return]
        return general(self, other)  # type: ignore[no-any-return]

    return method


def _enclosing_names(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the local names, in the scopes that are defining `function`, which its annotations mention."""
    if "." not in function.__qualname__ or function.__module__.startswith("braze."):
        return {}
    text, names = repr(function.__annotations__), dict[str, Any]()
    for frame in frames_from(sys._getframe()):
        if frame.f_globals is function.__globals__ and frame.f_code.co_qualname in function.__qualname__:
            names = {name: value for name, value in frame.f_locals.items() if name in text} | names
    return names


@overload
def composite(function: Callable[..., Any], /, **options: Any) -> Callable[..., Any]: ...
@overload
def composite(
    *,
    name: str | None = None,
    keeps_layout: bool | Rule = False,
    autocast: str | None = None,
    saves: Saving = Saves.UNSTATED,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
def composite(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    keeps_layout: bool | Rule = False,
    autocast: str | None = None,
    saves: Saving = Saves.UNSTATED,
    **unknown: Any,
) -> Any:
    """Define a composite. It returns a value, or a flat tuple or list of values and Nones.

    `name` is what errors and dumps call it. `keeps_layout` suits elementwise ops, whose results follow
    their inputs' strides, or is another rule from `result_strides`. `autocast` is what its tensors are cast
    to under autocast: "low", "float32", "float32 on cpu" or "float32 on cuda". `saves` is what PyTorch
    keeps for the gradient. A composite with no tensor argument makes its result on its argument `device`.
    """
    if unknown:
        raise TypeError(f"composite() got an unexpected keyword argument {min(unknown)!r}")

    def define(function: Callable[..., Any]) -> Callable[..., Any]:
        own_name, local_names = name or function.__name__.strip("_"), _enclosing_names(function)
        return _dispatcher(Composite(function, own_name, keeps_layout, autocast, saves, local_names))

    return define if function is None else define(function)

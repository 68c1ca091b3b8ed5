"""Send public calls to a `TorchFunctionMode`, at no cost while none is entered.

While one is, each public function's code is swapped for a detour. The function stays the same object, so
a mode's tables of functions, and references taken beforehand, all still hold.
"""

from __future__ import annotations

import functools
import sys
import threading
from types import CodeType, FunctionType
from typing import Any

from braze.core.recording import overriding
from braze.core.recording.overriding import active_mode, answer, entered_modes, overriders, shown_as, state
from braze.ir import Value

# What these modules call is the inside of an operation. Layers and optimizers are users like any other.
INSIDE = (
    "braze.autograd", "braze.compat", "braze.core", "braze.fft", "braze.func", "braze.library.dispatch",
    "braze.linalg", "braze.nn.functional", "braze.nn.parameter", "braze.ops", "braze.sparse", "braze.special",
    "braze.storage",
)  # fmt: skip
# Functions that PyTorch does not show to a mode, besides those that set or get a global switch.
UNSEEN = {
    "broadcast_shapes", "finfo", "from_dlpack", "from_numpy", "frombuffer", "iinfo", "initial_seed",
    "manual_seed", "seed", "typename",
}  # fmt: skip

_lock = threading.RLock()
_codes: dict[FunctionType, tuple[CodeType, CodeType]] = {}  # A function's own code, and its detour's.


def _detour(public: Any, plain: Any, takes_tensors: bool, arguments: Any, options: Any) -> Any:
    caller = sys._getframe(1).f_back
    inside = caller is not None and caller.f_globals.get("__name__", "").startswith(INSIDE)
    if not inside and Value not in map(type, arguments):
        found = overriders((*arguments, *options.values())) if takes_tensors else []
        if found or active_mode() is not None:
            return answer(shown_as(public, arguments), found, arguments, options)
    return plain(*arguments, **options)


@functools.cache
def _blank_code(cell_count: int) -> CodeType:
    """Return code that calls its constant "target". A function's code must name each cell of its closure."""
    cells = "".join(f"cell{position}, " for position in range(cell_count))
    namespace: dict[str, Any] = {}
    source = (
        f"def outer({cells}):\n def detour(*arguments, **options):\n  target = 'target'\n"
        f"  return target(arguments, options)\n  ({cells})\n return detour"
    )
    exec(compile(source, "<detour>", "exec"), namespace)
    return namespace["outer"](*[None] * cell_count).__code__  # type: ignore[no-any-return]


def _is_ours(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).startswith("braze.")


def _prepare(function: Any, public: Any, takes_tensors: bool = True) -> None:
    # What a program has attached to Tensor is a caller like any other.
    if type(function) is FunctionType and function not in _codes and _is_ours(function):
        own = function.__code__
        target = functools.partial(_detour, public, overriding.copy_of(function), takes_tensors)
        blank = _blank_code(len(own.co_freevars))
        constants = tuple(target if item == "target" else item for item in blank.co_consts)
        _codes[function] = own, blank.replace(co_consts=constants, co_name=own.co_name)


def is_seen(function: Any) -> bool:
    name = function.__name__
    is_switch = name.startswith(("set_", "get_")) and name != "get_device"
    return not (is_switch or name in UNSEEN)


@functools.cache
def _prepare_all() -> None:
    for function, takes_tensors in list(overriding.public_functions.items()):
        if function not in _codes and is_seen(function):
            _prepare(function, function, takes_tensors)
    for member in overriding.interceptable().values():
        if isinstance(member, property):
            _prepare(member.fget, member.__get__)
            _prepare(member.fset, member.__set__)
            _prepare(member.fdel, member.__delete__)
        else:
            _prepare(member, member)


def _take_detours() -> None:
    _prepare_all()
    for function, (_, detour) in _codes.items():
        function.__code__ = detour


def _note_new_functions() -> None:
    with _lock:
        _prepare_all.cache_clear()
        if entered_modes:
            _take_detours()


overriding.listeners.append(_note_new_functions)


def push(mode: Any) -> None:
    """Make a mode this thread's innermost."""
    with _lock:
        entered_modes.append(mode)
        if len(entered_modes) == 1:
            _take_detours()
    state.modes += (mode,)


def pop() -> Any:
    """Leave this thread's innermost mode, and return it."""
    if not state.modes:
        raise RuntimeError("trying to pop from an empty stack of torch function modes")
    mode, state.modes = state.modes[-1], state.modes[:-1]
    with _lock:
        del entered_modes[[entered is mode for entered in entered_modes].index(True)]
        if not entered_modes:
            for function, (own, _) in _codes.items():
                function.__code__ = own
    return mode

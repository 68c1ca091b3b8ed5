"""Say why a plan had to be built, and warn about a loop that keeps building them."""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from braze.ir import dtypes
from braze.runtime import settings
from braze.runtime.bounded import remember
from braze.runtime.callers import user_frames
from braze.runtime.executors import executor_for
from braze.runtime.lazy import Signature, TensorType
from braze.runtime.selection import Program

# A loop whose sizes vary builds a few plans before it settles: one more for each size that starts to vary.
BUILDS_BEFORE_WARNING = 16
# One line may well run a whole model, and so one operation in this many times as many forms.
FORMS_OF_A_CALL = 8
REMEMBERED_PLACES = 256


class RecompileWarning(UserWarning):
    """A loop builds a new plan on many of its rounds."""


@dataclass(frozen=True)
class Build:
    began: float
    ended: float
    reason: str


@dataclass
class _History:
    program: Program
    builds: int = 0


# By the user's call stack, and again by that and the ops called, which tells a loop from unlike work.
_histories: dict[Hashable, _History] = {}
_warned: set[tuple[str, int]] = set()
listeners: list[Callable[[Build], None]] = []
# True while a debugging tool realizes piece by piece, which is no fault of the user's loop.
excused = ContextVar("excused", default=False)


def forget() -> None:
    _histories.clear()


def note(program: Program, began: float, alone: bool = False) -> None:
    """Take note of a plan that has just been built, perhaps that of one call `alone`."""
    if excused.get():
        return
    ended, frames = time.perf_counter(), list(user_frames())
    stack = tuple((frame.f_code.co_filename, frame.f_lineno) for frame in frames)
    alike = (stack, frozenset(signature.name for signature in program.signatures))
    keys = [(alike, alone)] if alone else [stack, alike]
    earlier = _histories.get(keys[-1]) or _histories.get(keys[0])
    previous = earlier and earlier.program
    for key in keys:
        history = _History(program, _histories.pop(key, _History(program)).builds + 1)
        remember(_histories, key, history, 2 * REMEMBERED_PLACES)
    # An executor that takes no symbols compiles nothing either.
    limit = BUILDS_BEFORE_WARNING * (FORMS_OF_A_CALL if alone else 1)
    warns = history.builds >= limit and executor_for(program.device).takes_symbols
    warns = warns and bool(stack) and stack[0] not in _warned
    if not (warns or listeners or settings.debug_level):
        return
    name = next(signature.name for signature in program.signatures if not signature.stored)
    new = f"{name} runs on its own for the first time" if alone else "this computation is new here"
    reason = difference(previous, program) if previous else new
    for listener in listeners:
        listener(Build(began, ended, reason))
    if settings.debug_level:
        print(f"braze: built a plan in {(ended - began) * 1e3:.0f} ms: {reason}", file=sys.stderr)
    if warns:
        _warned.add(stack[0])
        message = f"this line has compiled {history.builds} plans, the last because {reason}"
        warnings.warn_explicit(message, RecompileWarning, *stack[0], frames[0].f_globals.get("__name__"))


def type_text(type: TensorType) -> str:
    return f"{type.dtype.name}{list(type.shape)}"


def difference(old: Program, new: Program) -> str:
    """Name the first thing that keeps `new` from using the plan of `old`."""
    if old.device != new.device:
        return f"the device changed from {old.device} to {new.device}"
    before, after = ([p for p, x in enumerate(own.signatures) if not x.stored] for own in (old, new))
    for one, other in zip(before, after):
        if old.signatures[one].name != new.signatures[other].name and len(before) == len(after):
            return f"{_named(new.signatures[other])} took the place of {old.signatures[one].name}"
    if len(before) != len(after):
        return f"the number of calls changed from {len(before)} to {len(after)}"
    changes: dict[int, str] = {}
    for one, other in zip(before, after):
        for rank, change in _changes(old, one, new, other):
            changes.setdefault(rank, change)
        # Later changes may merely follow from this one.
        if changes and min(changes) < _SIZES:
            break
    if changes and min(changes) < _SIZES:
        return changes[min(changes)]
    if old.operands != new.operands:
        return "the same calls read different tensors"
    if old.outputs != new.outputs:
        kept = min(set(old.outputs) ^ set(new.outputs), default=new.outputs[0])
        now = "now" if kept in new.outputs else "no longer"
        return f"the result of {_named(new.signatures[kept])} is {now} kept"
    if old.donated != new.donated:
        freed = min(set(old.donated) ^ set(new.donated))
        now = "now" if freed in new.donated else "no longer"
        return f"an input of {type_text(new.signatures[freed].type)} may {now} be overwritten"
    return changes.get(_SIZES, "its earlier plan had been dropped from the cache")


_TYPES, _ARGUMENTS, _LAYOUTS, _SIZES = range(4)


def _named(call: Signature) -> str:
    return f"{call.name} ({call.first_site})" if call.first_site else call.name


def _changes(old: Program, one: int, new: Program, other: int) -> Iterator[tuple[int, str]]:
    """Yield what differs between two calls of one op, each with its rank as an explanation."""
    was, now = old.signatures[one], new.signatures[other]
    for first, second in zip(old.operands[one], new.operands[other]):
        a, b = old.signatures[first].type, new.signatures[second].type
        if a is not b:
            rank = _SIZES if a.dtype is b.dtype and len(a.shape) == len(b.shape) else _TYPES
            yield rank, f"an input of {_named(now)} changed from {type_text(a)} to {type_text(b)}"
    if was.body_family != now.body_family:
        values = _first_difference(was.body_family, now.body_family)
        yield _ARGUMENTS, f"a fixed argument of {_named(now)} changed{values}"
    elif was.family != now.family:
        yield _LAYOUTS, f"an input of {_named(now)} is viewed or laid out in another way"
    elif was.sizes != now.sizes:
        values = _first_difference(was.sizes, now.sizes)
        yield _SIZES, f"a size in {_named(now)} changed{values}"


def _first_difference(old: object, new: object) -> str:
    while isinstance(old, tuple) and isinstance(new, tuple) and len(old) == len(new):
        old, new = next((a, b) for a, b in zip(old, new) if a != b)
    plain = all(x is None or isinstance(x, (int, float, str, dtypes.dtype)) for x in (old, new))
    return f" from {old} to {new}" if plain else ""

"""An unpickler whose work is bounded by the length of its input.

A few bytes of pickle can describe a tuple that would take for ever to hash or print, or one nested deeply
enough to overflow the C stack. So all that is about to be hashed or passed to a function is measured first.
"""

from __future__ import annotations

import collections
import io
import pickle
from collections.abc import Callable, Iterable
from typing import Any

from braze.core.tensor.tensors import Tensor
from braze.nn.parameter import Parameter
from braze.storage import TypedStorage

DEEPEST = 100
VISITS_PER_BYTE = 64
TENSORS = (Tensor, TypedStorage)

# The part of the stack that each opcode hashes or passes on. After a mark, the stack holds only its items.
MEASURED = {
    **dict.fromkeys((pickle.REDUCE, pickle.NEWOBJ, pickle.BINPERSID), slice(-1, None)),
    **dict.fromkeys((pickle.SETITEMS, pickle.DICT), slice(None, None, 2)),
    **dict.fromkeys((pickle.ADDITEMS, pickle.FROZENSET), slice(None)),
    pickle.SETITEM: slice(-2, -1),
    pickle.NEWOBJ_EX: slice(-2, None),
}


class BoundedUnpickler(pickle._Unpickler):
    """A subclass decides which names a file may use, and which of those may be given tensors."""

    stack: list[Any]
    metastack: list[list[Any]]
    dispatch: dict[int, Callable[[Any], None]]  # type: ignore[misc]

    def __init__(self, content: bytes, **options: Any) -> None:
        super().__init__(io.BytesIO(content), **options)
        self.content, self.visits = content, VISITS_PER_BYTE * len(content)

    def takes_tensors(self, function: Any) -> bool:
        raise NotImplementedError

    def may_build(self, kind: type) -> bool:
        """Say whether a file may set the state of this kind of object."""
        raise NotImplementedError

    def load_bounded(self) -> Any:
        def checked(opcode: bytes, step: Callable[[Any], None]) -> Callable[[Any], None]:
            def run(self: BoundedUnpickler) -> None:
                self._measure(self.stack[MEASURED.get(opcode, slice(0))])
                self._check(opcode)
                step(self)

            return run

        others = (pickle.BUILD, pickle.APPEND, pickle.APPENDS, pickle.INST, pickle.OBJ)
        self.dispatch = {**self.dispatch, pickle.BYTEARRAY8[0]: BoundedUnpickler._bytearray}
        for opcode in (*MEASURED, *others):
            self.dispatch[opcode[0]] = checked(opcode, self.dispatch[opcode[0]])
        return self.load()

    def _bytearray(self) -> None:
        """The usual step allocates the stated length before it reads."""
        read = self.read  # type: ignore[attr-defined]
        self.stack.append(bytearray(read(min(int.from_bytes(read(8), "little"), len(self.content)))))

    def _measure(self, items: Iterable[Any], depth: int = 0) -> None:
        for item in items:
            self.visits -= 1
            if self.visits < 0 or depth > DEEPEST:
                raise pickle.UnpicklingError("it nests or repeats containers more than real data does")
            if isinstance(item, (tuple, list, set, frozenset, dict)):
                self._measure([*item, *item.values()] if isinstance(item, dict) else item, depth + 1)

    def _check(self, opcode: bytes) -> None:
        """A tensor with a stride of zero may have any length, so nothing may index or iterate over one."""
        stack, refusal = self.stack, None
        if opcode in (pickle.REDUCE, pickle.NEWOBJ, pickle.NEWOBJ_EX):
            function, arguments = stack[-3:-1] if opcode == pickle.NEWOBJ_EX else stack[-2:]
            # Old files call Parameter, which takes only a tensor. The other classes would take a size.
            is_tensor = isinstance(function, type) and issubclass(function, Tensor)
            if not isinstance(arguments, tuple) or (is_tensor and function is not Parameter):
                refusal = "make an object in this way"
            elif not self.takes_tensors(function):
                pairs = arguments[0] if function is collections.OrderedDict and arguments else ()
                if any(isinstance(x, TENSORS) for items in (arguments, pairs) for x in items):
                    refusal = "convert a tensor"
        elif opcode == pickle.BUILD:
            # Setting state on a class, a function or a dtype would change the library for the whole process.
            if not self.may_build(type(stack[-2])) or isinstance(stack[-1], TENSORS):
                refusal = f"set the state of a {type(stack[-2]).__name__}"
        elif opcode in (pickle.SETITEM, pickle.APPEND, pickle.SETITEMS, pickle.APPENDS, pickle.ADDITEMS):
            below = {pickle.SETITEM: 3, pickle.APPEND: 2}.get(opcode)
            if isinstance(stack[-below] if below else self.metastack[-1][-1], TENSORS):
                refusal = "write into a tensor"
        elif opcode in (pickle.INST, pickle.OBJ):
            refusal = "use the instances of Python 2"
        if refusal:
            raise pickle.UnpicklingError(f"with weights_only=True it may not {refusal}")

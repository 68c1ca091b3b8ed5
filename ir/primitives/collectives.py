"""The end of a collective. It began when the program called it; a graph only waits for it."""

from __future__ import annotations

from collections.abc import Callable

from braze.ir import dtypes
from braze.ir.primitives.elementwise import where
from braze.ir.primitives.markers import HOST, several
from braze.ir.value import Kind, Primitive, Value

WAIT = Primitive("wait", Kind.HOST, HOST.reference)


def wait(name: str, function: Callable[[int], None], ticket: Value) -> Value:
    """Return true, once `function(ticket)` has seen the collective `name` to its end."""

    def finished(number: int) -> list[bool]:
        function(int(number))
        return [True]

    return several(WAIT, [ticket], [((), dtypes.bool_)], name=name, function=finished)[0]


def received(buffer: Value, finished: Value) -> Value:
    """Return what a collective left in `buffer`. The choice fuses away, but keeps readers behind the wait."""
    return where(finished, buffer, False)

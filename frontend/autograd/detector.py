"""Anomaly detection: read each gradient as the backward pass makes it, and trace a NaN back to its maker.

Plans stay fused. Only one whose results hold a NaN runs again, with every call's result kept.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from braze.core.backward.watchers import Watcher, place_of
from braze.core.recording import host_memory
from braze.core.tensor.constants import strided
from braze.core.tensor.tape import Entry
from braze.core.tensor.tensors import Tensor
from braze.runtime import completion, plans, realize, rebuilds
from braze.runtime.executors import executor_for
from braze.runtime.lazy import Node, TensorType
from braze.runtime.memory import Buffer
from braze.runtime.selection import Program
from braze.runtime.tracing.observers import Place, Run, places_of


def _has_nan(buffer: Buffer | None, type: TensorType) -> bool:
    if buffer is None or not type.dtype.is_inexact or type.device == "meta":
        return False
    return bool(np.isnan(executor_for(type.device).download(buffer, type)).any())


def _line(place: Place | None) -> str:
    if place is None or not place.exact:
        return "at a line that ran before anomaly detection was on"
    return f"at {place.site}\n    {place.text}".rstrip()


@contextlib.contextmanager
def _own_work() -> Iterator[None]:
    """The plans that detection builds are no reason to warn the user about recompiling."""
    token = rebuilds.excused.set(True)
    try:
        yield
    finally:
        rebuilds.excused.reset(token)


@dataclasses.dataclass(frozen=True)
class _Job:
    """What it takes to run a job again."""

    program: Program
    calls: Sequence[Node]
    places: Sequence[Place | None]
    numbers: Sequence[Any]
    copies: dict[int, Any]  # Of the inputs that it may overwrite.


class Detector(Watcher):
    steps = False
    checks_nan = True

    def __init__(self) -> None:
        self._makers: WeakKeyDictionary[Node, str] = WeakKeyDictionary()
        self._job: _Job | None = None

    def starting(self, job: realize.Job, calls: Sequence[Node], numbers: Sequence[Any]) -> None:
        program, copies = job.program, {}
        if self.checks_nan and program.device != "meta":
            for position in program.donated:
                buffer, type = calls[position].buffer, program.signatures[position].type
                assert buffer is not None
                copies[position] = executor_for(type.device).download(buffer, type).copy()
            self._job = _Job(program, calls, places_of(calls), numbers, copies)

    def abandoned(self) -> None:
        self._job = None

    def finished(self, run: Run | None) -> None:
        job, self._job = self._job, None
        outputs = [] if job is None else [job.calls[position] for position in job.program.outputs]
        if job is not None and any(_has_nan(node.buffer, node.signature.type) for node in outputs):
            self._find_makers(job)

    def _find_makers(self, job: _Job) -> None:
        signatures, upload = job.program.signatures, executor_for(job.program.device).upload
        buffers = {p: job.calls[p].buffer for p, signature in enumerate(signatures) if signature.stored}
        buffers |= {p: upload(array, signatures[p].type) for p, array in job.copies.items()}
        results = tuple(
            p for p, signature in enumerate(signatures) if not (signature.stored or signature.picks)
        )
        with _own_work():
            launch = plans.launch_for(dataclasses.replace(job.program, outputs=results, donated=()))
        inputs = [buffer for buffer in buffers.values() if buffer is not None]
        buffers |= zip(results, completion.completed(launch(inputs, job.numbers)))

        makers: dict[int, str] = {}  # Empty for an input whose NaN was never seen being made.
        for position, signature in enumerate(signatures):
            # A call with several results is blamed in case one of them holds a NaN.
            if not signature.picks and not _has_nan(buffers[position], signature.type):
                continue
            inherited = [makers[p] for p in job.program.operands[position] if p in makers]
            if signature.stored:
                makers[position] = self._makers.get(job.calls[position], "")
            elif any(inherited):
                makers[position] = next(filter(None, inherited))
            else:
                start = "The NaN was already in an input of" if inherited else "The first NaN was made by"
                makers[position] = f"{start} {signature.name}, {_line(job.places[position])}"
        self._makers.update((job.calls[p], makers[p]) for p in job.program.outputs if p in makers)

    def differentiated(self, entry: Entry, gradients: Sequence[Any]) -> None:
        if not self.checks_nan:
            return
        gradients = [
            x._values() if isinstance(x, Tensor) and x.layout is not strided else x for x in gradients
        ]
        nodes = {
            position: host_memory.dense_node(gradient) if isinstance(gradient, Tensor) else gradient
            for position, gradient in enumerate(gradients)
            if gradient is not None
        }
        with _own_work():
            realize.realize(list(nodes.values()))
        for position, node in nodes.items():
            if _has_nan(node.buffer, node.signature.type):
                raise RuntimeError(
                    f"Function '{entry.rule.name}_backward' returned nan values in its "
                    f"{entry.rule.needed[position]}th output. {self._forward_call(entry)}\n"
                    f"{self._makers.get(node, '')}".rstrip()
                )

    def failed(self, entry: Entry, error: Exception) -> None:
        error.add_note(self._forward_call(entry))

    def _forward_call(self, entry: Entry) -> str:
        return f"The forward call was {entry.rule.name}, {_line(place_of(entry))}"

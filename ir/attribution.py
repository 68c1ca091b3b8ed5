"""Relate a plan's steps to the graph they were lowered from: what each computes, and why it stands apart."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import dataclass, field

from braze.ir.graph import Graph
from braze.ir.kernel import Form, HostStep, Kernel, Storage
from braze.ir.notes import Notes
from braze.ir.passes.plan_memory import MemoryPlan
from braze.ir.primitives.markers import PICK, pick
from braze.ir.provenance import NO_CALLS, SHARED_KINDS, Calls
from braze.ir.value import Kind, Value, in_order

FOLDING_KINDS = (Kind.REDUCE, Kind.CHECK, Kind.MATMUL)
PIECED = "the value is put together in pieces, and is whole only after the last"
SPLIT = "one long reduction is cut in two, so that its parts can run side by side"


@dataclass(frozen=True)
class Reading:
    """A part of a step reads a buffer."""

    storage: Storage
    part: Calls
    writers: list[int]  # The steps that write it; none for an input.
    refusal: str | None  # Why it was not fused with them.


@dataclass
class Work:
    """A step's work, in parts that each come from one call, or from several that a pass has merged."""

    parts: list[Calls] = field(default_factory=list)
    links: list[tuple[Calls, Calls]] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    results: dict[Storage, Calls] = field(default_factory=dict)

    @property
    def calls(self) -> list[int]:
        return sorted(NO_CALLS.union(*self.parts))


class Attribution:
    """`graph` is what was lowered, and `calls` gives the calls that each of its values comes from."""

    def __init__(self, graph: Graph, calls: Mapping[Value, Calls], notes: Notes, plan: MemoryPlan) -> None:
        self.plan, self.calls, self.notes = plan, calls, notes
        picks = {(x.operands[0], x.attributes["position"]): x for x in graph.nodes if x.primitive is PICK}
        # The value that each buffer holds. The partial results of a split reduction are no value.
        self.values: dict[Storage, Value] = {}
        for key, storage in notes.storages.items():
            self.values.setdefault(storage, picks.get(key, pick(*key)) if isinstance(key, tuple) else key)
        steps = plan.schedule.steps
        used = {*plan.schedule.inputs, *(x for step in steps for x in step.reads + step.writes)}
        self.storages = {value: storage for storage, value in self.values.items() if storage in used}
        for storage, output in zip(plan.schedule.outputs, graph.outputs):
            self.values.setdefault(storage, output)

        self.writers: dict[Storage, list[int]] = collections.defaultdict(list)
        self.readers: dict[Storage, list[Kernel | HostStep]] = collections.defaultdict(list)
        positions = {step: position for position, step in enumerate(plan.steps)}
        for step in steps:
            for storage in step.writes:
                # A copy that sharing memory has dropped hands on its source's writers.
                self.writers[storage] += (
                    [positions[step]] if step in positions else self.writers[step.reads[0]]
                )
            for storage in step.reads:
                self.readers[storage].append(step)
        self.refusals: dict[Storage, list[tuple[Storage, str]]] = collections.defaultdict(list)
        for storage, writes, refusal in notes.refusals:
            self.refusals[storage] += [(written, refusal) for written in writes]

        computed = [self._computed(step) for step in plan.steps]
        self.repeats = collections.Counter(value for own in computed for value in own)
        self.work = [self._work(step, own) for step, own in zip(plan.steps, computed)]

    def _roots(self, step: Kernel | HostStep) -> list[Value]:
        return list(dict.fromkeys(value for storage in step.writes for value in self._held(storage)))

    def _held(self, storage: Storage) -> list[Value]:
        """Return a buffer's value or, if it holds partial results, the folds that they are part of."""
        if storage in self.values:
            return [self.values[storage]]
        finished = [self.values[x] for step in self.readers[storage] for x in step.writes if x in self.values]
        behind = in_order(finished, lambda value: value in self.storages and value not in finished)
        folds = [x for x in behind if x.kind in FOLDING_KINDS and (x in finished or x not in self.storages)]
        return folds or finished

    def _computed(self, step: Kernel | HostStep) -> list[Value]:
        """Return the values that a step computes and those that it loads, operands first."""
        roots = self._roots(step)
        # What leads up to a fold that was split belongs to the step that made the partial results.
        partials = [storage for storage in step.reads if storage not in self.values]
        begun = {x for storage in partials for x in self._held(storage) if x.kind in FOLDING_KINDS}

        def is_loaded(value: Value) -> bool:
            return value in self.storages and (value not in roots or self.storages[value] in step.reads)

        found: list[Value] = []
        for root in roots:
            pieced = root in self.storages and self.storages[root].pieced
            for start in root.operands if pieced else [root]:
                own = in_order([start], lambda value: is_loaded(value) or value in begun)
                # Each piece has a step of its own.
                if not pieced or all(self.storages[x] in step.reads for x in own if is_loaded(x)):
                    found += own
            found.append(root)
        return list(dict.fromkeys(found))

    def _work(self, step: Kernel | HostStep, computed: list[Value]) -> Work:
        work, roots = Work(), self._roots(step)
        feeds: dict[Value, list[Calls | Storage]] = {}
        loaded: set[Value] = set()  # The values that depend on memory or on a fold.
        edges: dict[tuple[Calls | Storage, Calls], None] = {}
        for value in computed:
            sources = [x for operand in value.operands for x in feeds.get(operand, ())]
            storage = self.storages.get(value)
            if storage is not None and (storage in step.reads or value not in roots):
                sources = [storage] if storage in step.reads else []
                loaded.add(value)
            elif value.kind in FOLDING_KINDS or not loaded.isdisjoint(value.operands):
                loaded.add(value)
            if value in roots or (storage is None and self._tells(value, value in loaded)):
                # An unread result of a primitive that has several is not in the graph.
                part = self.calls[value if value in self.calls else value.operands[0]]
                work.parts += [] if part in work.parts else [part]
                edges |= dict.fromkeys((source, part) for source in sources if source != part)
                sources = [part]
            feeds[value] = list(dict.fromkeys(sources))
        for storage in step.writes:
            written = feeds[self._held(storage)[0]][0]
            assert isinstance(written, frozenset)
            work.results[storage] = written
        edges |= dict.fromkeys((x, work.parts[0]) for x in step.reads if x not in self.values)
        for source, part in edges:
            if isinstance(source, Storage):
                writers = self.writers[source]
                refusal = self._refusal(source, step, feeds) if writers else None
                work.readings.append(Reading(source, part, writers, refusal))
            else:
                work.links.append((source, part))
        return work

    def _tells(self, value: Value, loaded: bool) -> bool:
        """Say whether a value shows that its call has work in a kernel, or may be another call's twin."""
        return value.kind not in SHARED_KINDS and (loaded or (bool(value.shape) and self.repeats[value] == 1))

    def _refusal(self, storage: Storage, step: Kernel | HostStep, computed: Mapping[Value, object]) -> str:
        if storage not in self.values:
            attends = isinstance(step, Kernel) and step.form is Form.ATTENTION
            return "the sums over the queries need loops in the other order" if attends else SPLIT
        refusals = [refusal for x, refusal in self.refusals[storage] if self.values.get(x) in computed]
        return refusals[-1] if refusals else PIECED

"""Decide what a realize computes, stores and overwrites. Linear in the pending nodes."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass

import networkx as nx

from braze.ir.passes.apply_extensions import Extension
from braze.runtime.lazy import Signature

# A chain of elementwise work is stored rather than repeated once it costs this much per element.
REPEATABLE_COST = 48
# A value that a second realize needs is stored up to this size, however cheap it is.
REUSED_BYTES = 16 << 20
# Settling stores every held value up to this size, so that small state never piles up.
SETTLED_BYTES = 64 << 10
# A smaller buffer is not worth a realize to free it.
LEAST_WASTE = 4 << 10
# Attention scores from this size on are computed again for the backward pass, rather than stored.
SCORES_BYTES = 1 << 20
MOST_SCORE_STEPS = 10  # Without a bound, a running total of attention weights would never be stored.


@dataclass(frozen=True)
class Snapshot:
    """The nodes in reach of a realize, by position. The first `fresh` were recorded since the last one."""

    signatures: Sequence[Signature]
    operands: Sequence[tuple[int, ...]]
    held: Sequence[bool]  # By a tensor, the tape, or a node that is not in the snapshot.
    fresh: int
    roots: Sequence[
        int
    ]  # What was asked for or, when settling, the nodes that were passed over, to look at again.
    settling: bool

    @property
    def targets(self) -> list[int]:
        return [] if self.settling else [root for root in self.roots if not self.signatures[root].stored]


@dataclass(frozen=True)
class Program:
    """Work for one device, free of particular nodes: stored inputs first, then calls in order."""

    signatures: tuple[Signature, ...]
    operands: tuple[tuple[int, ...], ...]
    outputs: tuple[int, ...]
    donated: tuple[int, ...]  # Inputs that die with this run, and may be overwritten.
    extensions: tuple[Extension, ...] = ()  # The user's graph passes.

    @property
    def device(self) -> str:
        return self.signatures[-1].type.device


def dependency_order(operands: Sequence[tuple[int, ...]], roots: Sequence[int]) -> list[int]:
    order: list[int] = []
    seen: set[int] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        position, finished = stack.pop()
        if finished:
            order.append(position)
        elif position not in seen:
            seen.add(position)
            stack.append((position, True))
            stack.extend((operand, False) for operand in reversed(operands[position]))
    return order


@dataclass(frozen=True)
class Selection:
    programs: list[tuple[Program, list[int]]]  # For each device, with the positions of its nodes.
    staying: list[int]  # The held nodes that stay pending.
    watched: list[int]  # The fresh ones among those that are smaller than what they keep alive.
    kept_alive: list[int]  # The buffers that they do.


def select(snapshot: Snapshot) -> Selection:
    signatures, operands = snapshot.signatures, snapshot.operands
    order = dependency_order(operands, [*range(snapshot.fresh, len(operands)), *range(snapshot.fresh)])
    outputs = _choose_outputs(snapshot, order)
    stored = set(outputs)
    staying = [p for p in order if snapshot.held[p] and p not in stored and not signatures[p].stored]
    unfinished = [() if position in stored else own for position, own in enumerate(operands)]
    surviving = set(dependency_order(unfinished, staying))
    programs = []
    for device in dict.fromkeys(signatures[position].type.device for position in outputs):
        own = [position for position in outputs if signatures[position].type.device == device]
        programs.append(extract(snapshot, order, own, surviving))
    found = wasteful(snapshot, stored, True) if staying else {}
    watched = [position for position in found if position < snapshot.fresh]
    return Selection(programs, staying, watched, list({x for position in watched for x in found[position]}))


def extract(
    snapshot: Snapshot, order: Sequence[int], outputs: Sequence[int], surviving: set[int]
) -> tuple[Program, list[int]]:
    signatures, operands = snapshot.signatures, snapshot.operands
    needed = set(dependency_order(operands, outputs))
    calls = [position for position in order if position in needed and not signatures[position].stored]
    inputs = list(dict.fromkeys(p for call in calls for p in operands[call] if signatures[p].stored))
    members = inputs + calls
    renumbered = {position: number for number, position in enumerate(members)}
    dying = [p for p in inputs if not snapshot.held[p] and p not in surviving]
    program = Program(
        tuple(signatures[position] for position in members),
        tuple(tuple(renumbered[operand] for operand in operands[position]) for position in members),
        tuple(renumbered[position] for position in outputs),
        tuple(renumbered[p] for p in dying if signatures[p].overwritable),
    )
    return program, members


def wasteful(snapshot: Snapshot, stored: Container[int], counts_held: bool) -> dict[int, list[int]]:
    """Return each held, pending node that keeps more memory alive than it would take, with those buffers.

    `stored` nodes are about to get a buffer. Without `counts_held`, only buffers with no other holder count.
    """
    signatures, held = snapshot.signatures, snapshot.held
    buffers: dict[int, frozenset[int]] = {}
    found = {}
    for position in dependency_order(snapshot.operands, range(len(held))):
        signature = signatures[position]
        if signature.stored or position in stored:
            large = signature.type.nbytes >= LEAST_WASTE and (counts_held or not held[position])
            buffers[position] = frozenset([position] if large else ())
            continue
        own = buffers[position] = frozenset().union(*(buffers[x] for x in snapshot.operands[position]))
        wanted = held[position] and not signature.picks
        if wanted and sum(signatures[x].type.nbytes for x in own) > signature.type.nbytes:
            found[position] = list(own)
    return found


def _related(snapshot: Snapshot) -> set[int]:
    """Return the nodes tied to a target by a pending value, or by a buffer that only they keep alive."""
    signatures, held = snapshot.signatures, snapshot.held
    groups = nx.utils.UnionFind(range(len(held)))
    seeds = list(snapshot.targets)
    for position, operands in enumerate(snapshot.operands):
        for operand in operands:
            if not signatures[operand].stored or not held[operand]:
                groups.union(position, operand)
            # Work that an earlier realize passed over and that has grown since would grow for ever.
            if position < snapshot.fresh <= operand and snapshot.operands[operand] and not held[operand]:
                seeds.append(position)
    chosen = {groups[seed] for seed in seeds}
    return {position for position in range(len(held)) if groups[position] in chosen}


def _attention_weights(snapshot: Snapshot, order: Sequence[int]) -> set[int]:
    """Return the steps of a hand-written attention from its scores on. Its kernel does without them."""
    signatures, operands = snapshot.signatures, snapshot.operands
    normalized: dict[int, bool] = {}
    steps: dict[int, int] = {}
    for position in order:
        signature = signatures[position]
        if signature.scores and signature.type.nbytes >= SCORES_BYTES:
            normalized[position], steps[position] = False, 0
        elif steps and (signature.cheap or signature.reduces) and not signature.picks:
            shape = signature.type.shape
            found = [p for p in operands[position] if p in steps and signatures[p].type.shape == shape]
            if found and (count := 1 + sum(steps[p] for p in found)) <= MOST_SCORE_STEPS:
                normalized[position] = signature.reduces or any(normalized[p] for p in found)
                steps[position] = count
    weights = {position for position, done in normalized.items() if done}
    for position in reversed(normalized):
        weights.update(p for p in operands[position] if position in weights and p in normalized)
    return weights


def _choose_outputs(snapshot: Snapshot, order: Sequence[int]) -> list[int]:
    signatures, operands, held = snapshot.signatures, snapshot.operands, snapshot.held
    related = set(order) if snapshot.settling else _related(snapshot)
    targets = set(snapshot.targets)
    multiplied = {p for position in order if signatures[position].multiplies for p in operands[position]}
    reused = {p for position in range(snapshot.fresh) for p in operands[position] if p >= snapshot.fresh}
    fleeting = _attention_weights(snapshot, order)
    cost = [0.0] * len(held)  # Of computing a node again from what will be in memory.
    pinned = [0] * len(held)  # The bytes that it alone keeps alive while pending.
    outputs = []
    for position in order:
        signature = signatures[position]
        size = signature.type.nbytes
        if signature.stored:
            pinned[position] = 0 if held[position] else size
            continue
        if position in fleeting and position not in targets:
            cost[position] = float("inf")
            continue
        own_cost = signature.cost if signature.cheap else float("inf")
        cost[position] = own_cost + sum(cost[operand] for operand in operands[position])
        pinned[position] = sum(pinned[operand] for operand in operands[position])
        worth_storing = (
            cost[position] > REPEATABLE_COST
            or size <= pinned[position]
            or position in multiplied
            or (position in reused and size <= REUSED_BYTES)
            or (snapshot.settling and size <= SETTLED_BYTES)
        )
        storable = held[position] and position in related and not signature.picks
        if position in targets or (storable and worth_storing):
            outputs.append(position)
            cost[position] = pinned[position] = 0
    return outputs

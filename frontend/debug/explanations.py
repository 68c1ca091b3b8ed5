"""A plan's decisions, in words."""

from __future__ import annotations

from braze.debug.timings import PlanTimings, call_names, short
from braze.ir.kernel import Storage, title_of
from braze.ir.provenance import Calls


def step_title(plan: PlanTimings, position: int) -> str:
    return f"{title_of(plan.compilation.steps[position])} {position}"


def part_lines(plan: PlanTimings, part: Calls) -> str:
    places = [plan.places[call] for call in sorted(part)]
    return " ".join(dict.fromkeys(short(place) for place in places if place and place.site))


def source_part(plan: PlanTimings, writer: int, storage: Storage) -> Calls:
    """Return the part of step `writer` that fills a storage, or else its first result's."""
    results = plan.compilation.attribution.work[writer].results
    return results.get(storage, next(iter(results.values())))


def _described(plan: PlanTimings, part: Calls) -> str:
    lines = part_lines(plan, part)
    return call_names(plan.bound, part) + (f" ({lines})" if lines else "")


def refusals(plan: PlanTimings, position: int) -> list[str]:
    """Say why a step was not fused with each of those whose results it reads."""
    work, sentences = plan.compilation.attribution.work, []
    for reading in work[position].readings:
        if reading.writers and reading.writers[-1] != position:
            writer = reading.writers[-1]
            source = source_part(plan, writer, reading.storage)
            sentences.append(
                f"{_described(plan, reading.part)} is not fused with {_described(plan, source)} "
                f"of {step_title(plan, writer)}: {reading.refusal}"
            )
    return list(dict.fromkeys(sentences))


def fusion_text(plan: PlanTimings) -> str:
    lines = []
    for position, kernel in enumerate(plan.kernels):
        lines.append(f"{step_title(plan, position)}, {kernel.form}: {kernel.name}")
        lines += [f"  {sentence}" for sentence in refusals(plan, position)]
    return "\n".join(lines) or "This plan runs no kernels."

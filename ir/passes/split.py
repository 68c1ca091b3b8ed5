"""Cut a long reduction with few results into partial ones that can run side by side. Needs arranged kernels.

The cut depends on the sizes alone, so results do not change with the number of threads.
"""

from __future__ import annotations

from dataclasses import replace

from braze.ir import symbolic
from braze.ir.hardware import Hardware
from braze.ir.kernel import Form, HostStep, Kernel, Scalar, Scalars, Schedule, Storage, Store, count, new_axis
from braze.ir.symbolic import hint


def split(schedule: Schedule, hardware: Hardware) -> Schedule:
    steps: list[Kernel | HostStep] = []
    for step in schedule.steps:
        chunk = _chunk(step, hardware) if isinstance(step, Kernel) else None
        steps += _in_two(step, chunk, schedule.scalars) if chunk and isinstance(step, Kernel) else [step]
    return replace(schedule, steps=steps)


def _chunk(kernel: Kernel, hardware: Hardware) -> int | None:
    """Return how much of the first inner axis each part takes, or None to leave the kernel whole."""
    if kernel.form is not Form.REDUCE or len(kernel.passes) > 1 or not kernel.passes[0][0]:
        return None
    results, row, extent = hint(count(kernel.outer)), hint(count(kernel.inner)), hint(kernel.inner[0].extent)
    tasks, most = results, extent
    if kernel.fastest in kernel.outer:
        width = hint(kernel.outer[-1].extent)
        tasks, most = (
            results // width * -(-width // hardware.task_columns),
            min(extent, row // hardware.task_rows),
        )
    parts = min(hardware.tasks // tasks, results * row // tasks // hardware.task_elements, most)
    if parts < 2:
        return None
    grain = 256 if kernel.inner[0] is kernel.fastest else 8 if extent >= 16 * parts else 1
    return -(-extent // parts // grain) * grain


def _in_two(kernel: Kernel, chunk: int, scalars: Scalars) -> list[Kernel]:
    whole = kernel.inner[0]
    part = new_axis(symbolic.ceildiv(whole.extent, chunk))
    within = new_axis(symbolic.minimum(whole.extent - part.index * chunk, chunk))
    reductions, element_stores = kernel.passes[0]
    outer = (part, *kernel.outer)
    place = symbolic.ravel([axis.index for axis in outer], tuple(axis.extent for axis in outer))
    partials = {scalar: Storage(scalar.dtype, count(outer)) for scalar in reductions}
    stores = (*element_stores, *(Store(storage, place, scalar) for scalar, storage in partials.items()))
    first = replace(kernel, stores=stores, check=None).rewritten(
        scalars,
        {whole: part.index * chunk + within.index},
        outer=outer,
        inner=(within, *kernel.inner[1:]),
        fastest=within if kernel.fastest is whole else kernel.fastest,
    )

    def from_partials(scalar: Scalar) -> Scalar:
        if scalar not in partials:
            return scalar
        return scalars.make("reduce", [scalars.load(partials[scalar], place)], scalar.dtype, 2, scalar.detail)

    rest = replace(kernel, stores=tuple(store for store in kernel.stores if store not in element_stores))
    fastest = kernel.outer[-1] if kernel.outer else part
    return [first, rest.rewritten(scalars, {}, from_partials, inner=(part,), fastest=fastest)]

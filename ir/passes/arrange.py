"""Give each fused kernel its simplest loops, in memory order, and choose the axis to run along."""

from __future__ import annotations

from dataclasses import replace

from braze.ir import symbolic
from braze.ir.kernel import Form, Kernel, Scalars, Schedule, count, new_axis
from braze.ir.symbolic import Axis, Index, Quotient, hint, same

TILED_FORMS = (Form.DOT, Form.ATTENTION)
LANES = 16
# In vector instructions: reading lanes that lie apart, and folding a vector to one number.
GATHER_COST = 24
TRANSPOSE_COST = 5
HORIZONTAL_COST = 10


def arrange(schedule: Schedule) -> Schedule:
    scalars = schedule.scalars
    steps = [
        _arranged(step, scalars) if isinstance(step, Kernel) and step.form not in TILED_FORMS else step
        for step in schedule.steps
    ]
    return replace(schedule, steps=steps)


def _arranged(kernel: Kernel, scalars: Scalars) -> Kernel:
    kernel = _without_divisions(kernel, scalars)
    # The order of a scan's or a scatter's inner points is part of its meaning.
    inner = _in_memory_order(kernel, kernel.inner) if kernel.form is Form.REDUCE else kernel.inner
    kernel = replace(kernel, outer=_in_memory_order(kernel, kernel.outer), inner=inner)
    while pair := _collapsible(kernel):
        joined = new_axis(count(pair))
        kernel = _replacing(kernel, scalars, {pair[0]: (0, []), pair[1]: (joined.index, [joined])})
    choices = kernel.axes if kernel.form is Form.REDUCE else kernel.outer
    fastest = min(reversed(choices), key=lambda axis: _cost_along(kernel, axis), default=None)
    if fastest is None or (
        kernel.form in (Form.SCAN, Form.SCATTER) and kernel.stride(kernel.stores[0].index, fastest) != 1
    ):
        return kernel
    outer, inner = (
        tuple(sorted(axes, key=lambda axis: axis is fastest)) for axes in (kernel.outer, kernel.inner)
    )
    return replace(kernel, outer=outer, inner=inner, fastest=fastest)


def _replacing(kernel: Kernel, scalars: Scalars, changes: dict[Axis, tuple[Index, list[Axis]]]) -> Kernel:
    def expanded(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(new for old in axes for new in (changes[old][1] if old in changes else [old]))

    values = {old: value for old, (value, _) in changes.items()}
    return kernel.rewritten(scalars, values, outer=expanded(kernel.outer), inner=expanded(kernel.inner))


def _without_divisions(kernel: Kernel, scalars: Scalars) -> Kernel:
    """Split an axis that an index divides, as reshapes of permuted tensors do, into two that it need not."""
    while True:
        for atom in [atom for index in kernel.indices for atom in symbolic.atoms(index)]:
            if isinstance(atom, Quotient):
                top, divisor = atom.parts
                axis = next((x for x in kernel.axes if same(symbolic.coefficient(top, x), 1)), None)
                times = None if axis is None else symbolic.exact_quotient(axis.extent, divisor)
                if axis is not None and times is not None and not same(times, 1):
                    high, low = new_axis(times), new_axis(divisor)
                    kernel = _replacing(
                        kernel, scalars, {axis: (high.index * divisor + low.index, [high, low])}
                    )
                    break
        else:
            return kernel


def _in_memory_order(kernel: Kernel, axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """Sort by the strides of the access that touches most axes, a store if one does."""
    if len(axes) < 2:
        return axes
    leader = max(reversed(kernel.accesses), key=lambda access: len(kernel.axes_of(access.index)))
    strides = {axis: kernel.stride(leader.index, axis) for axis in axes}
    if any(stride is None or same(stride, 0) for stride in strides.values()):
        return axes
    return tuple(sorted(axes, key=lambda axis: -abs(hint(strides[axis] or 0))))


def _collapsible(kernel: Kernel) -> tuple[Axis, Axis] | None:
    def runs_on(index: Index, slow: Axis, fast: Axis) -> bool:
        nested = any(
            slow in symbolic.atoms(p) or fast in symbolic.atoms(p)
            for a in symbolic.atoms(index)
            for p in a.parts
        )
        step, small = symbolic.coefficient(index, slow), symbolic.coefficient(index, fast)
        linear = all(m.count(slow) + m.count(fast) < 2 for m in symbolic.terms_of(index))
        return linear and not nested and same(step, small * fast.extent)

    for axes in (kernel.outer, kernel.inner):
        for slow, fast in zip(axes, axes[1:]):
            if all(runs_on(index, slow, fast) for index in kernel.indices):
                return slow, fast
    return None


def _cost_along(kernel: Kernel, axis: Axis) -> float:
    """Estimate the instructions per element if vectors run along `axis`."""
    row = hint(count(kernel.inner))
    total = 2.0 + sum(x.cost for x in kernel.scalars if kernel.dependence[x].issuperset(kernel.axes))
    for access in kernel.accesses:
        stride = kernel.stride(access.index, axis)
        cost = abs(stride) if isinstance(stride, int) and -1 <= stride <= 4 else GATHER_COST
        if cost == GATHER_COST and kernel.crossing(access, axis) is not None:
            cost = TRANSPOSE_COST
        per_element = not kernel.inner or not kernel.axes_of(access.index).isdisjoint(kernel.inner)
        total += cost * (1.5 if access in kernel.stores else 1) / (1 if per_element else row)
    extent = hint(axis.extent)
    return total * -(-extent // LANES) / extent + (HORIZONTAL_COST / row if axis in kernel.inner else 0)

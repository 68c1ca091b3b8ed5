"""The invariants of kernels and of their memory. Sizes that are symbols count as their present values."""

from __future__ import annotations

import collections

from braze.ir import symbolic
from braze.ir.kernel import FOLDS, Form, Kernel, Scalar, Schedule, Store, axes_in
from braze.ir.passes.plan_memory import MemoryPlan
from braze.ir.symbolic import Axis, hint
from braze.ir.verifier import CompilerError

# The folds that each form may hold.
FOLDS_OF = {
    Form.MAP: (),
    Form.REDUCE: ("reduce",),
    Form.SCAN: ("scan",),
    Form.DOT: ("dot",),
    Form.ATTENTION: ("dot", "reduce"),
    Form.SCATTER: (),
}


def _leaves_its_buffer(access: Scalar | Store) -> bool:
    """Judge only plain strides with no mask, whose extremes are certain to be reached."""
    if isinstance(access, Scalar) and access.operands:
        return False
    start, strides = 0, collections.Counter[Axis]()
    for monomial, factor in symbolic.terms_of(access.index).items():
        moving = [atom for atom in monomial if atom.varies]
        term = factor * hint(symbolic.product(atom.index for atom in monomial if not atom.varies))
        if not moving:
            start += term
        elif len(moving) == 1 and isinstance(moving[0], Axis) and not symbolic.varies(moving[0].extent):
            strides[moving[0]] += term
        else:
            return False
    reaches = [stride * (hint(axis.extent) - 1) for axis, stride in strides.items()]
    low, high = (start + sum(extreme(reach, 0) for reach in reaches) for extreme in (min, max))
    return low < 0 or high >= hint(access.storage.size)


def _kernel_fault(kernel: Kernel) -> str | None:
    if not kernel.stores:
        return "stores nothing"
    if len(set(kernel.axes)) < len(kernel.axes) or (kernel.form is Form.MAP and kernel.inner):
        return "has axes that do not suit its form"
    if any(x.op in FOLDS and x.op not in FOLDS_OF[kernel.form] for x in kernel.scalars):
        return "holds a fold that does not suit its form"
    own = {*kernel.axes, *(kernel.features if kernel.form is Form.ATTENTION else ())}
    if not all(axes_in(index) <= own for index in kernel.indices):
        return "indexes by an axis that it does not loop over"
    if any(store.value.dtype is not store.storage.dtype for store in kernel.stores):
        return "stores a value of another dtype than its buffer's"
    return "reads or writes past a buffer's end" if any(map(_leaves_its_buffer, kernel.accesses)) else None


def _schedule_fault(schedule: Schedule) -> str | None:
    written = set(schedule.inputs)
    for position, step in enumerate(schedule.steps):
        if isinstance(step, Kernel) and (fault := _kernel_fault(step)):
            return f"step {position} {fault}"
        if any(storage not in written and hint(storage.size) for storage in step.reads):
            return f"step {position} reads a buffer that nothing has written"
        written.update(step.writes)
    missing = [x for x in schedule.outputs if x not in written and hint(x.size)]
    return f"nothing writes output {schedule.outputs.index(missing[0])}" if missing else None


def _memory_fault(plan: MemoryPlan) -> str | None:
    """Follow which storage each home holds."""
    schedule = plan.schedule
    holds = {storage: storage for storage in schedule.inputs}
    for position, step in enumerate(schedule.steps):
        if any(holds.get(plan.home[x]) is not x and hint(x.size) for x in step.reads):
            return f"step {position} reads a buffer that was overwritten"
        if any(hint(x.nbytes) > hint(plan.home[x].nbytes) for x in step.writes):
            return f"step {position} writes into memory that is too small"
        holds |= {plan.home[storage]: storage for storage in step.writes}
    lasting = [*schedule.outputs, *(x for x in schedule.inputs if x not in schedule.donated)]
    lost = any(holds.get(plan.home[x]) is not x and hint(x.size) for x in lasting)
    return "an output, or an input that is still in use, is overwritten" if lost else None


def verify_kernels(result: Schedule | MemoryPlan, after: str) -> None:
    if fault := _schedule_fault(result) if isinstance(result, Schedule) else _memory_fault(result):
        raise CompilerError(f"after the {after} pass, {fault}")

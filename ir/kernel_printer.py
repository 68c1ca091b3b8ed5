"""Kernels as text."""

from __future__ import annotations

import re
from collections.abc import Mapping

from braze.ir.kernel import HostStep, Kernel, Storage, title_of
from braze.ir.passes.plan_memory import MemoryPlan


def _kernel_lines(kernel: Kernel, buffers: Mapping[Storage, str]) -> list[str]:
    shown = [x for x in kernel.scalars if x.op not in ("constant", "number")]
    names = {x: f"%{position}" for position, x in enumerate(shown)}
    names |= {
        x: f"number{x.detail}" if x.op == "number" else repr(x.detail)
        for x in kernel.scalars
        if x not in names
    }
    atoms = {str(axis): f"i{position}" for position, axis in enumerate(kernel.outer)}
    atoms |= {str(axis): f"r{position}" for position, axis in enumerate(kernel.inner)}
    atoms |= {str(axis): f"f{position}" for position, axis in enumerate(kernel.features)}
    atoms |= {f"v{scalar.serial}": name for scalar, name in names.items()}

    def text(index: object) -> str:
        return re.sub(r"\b[av]\d+\b", lambda match: atoms[match[0]], str(index))

    ranges = [f"{text(axis)} < {text(axis.extent)}" for axis in (*kernel.axes, *kernel.features)]
    lines = [f"{kernel.form.value}({', '.join(ranges)}):"]
    for scalar in shown:
        operands = ", ".join(names[operand] for operand in scalar.operands)
        if scalar.op == "load":
            body = f"{buffers[scalar.storage]}[{text(scalar.index)}]" + (
                f" if {operands}" if operands else ""
            )
        elif scalar.op == "index":
            body = text(scalar.index)
        else:
            body = f"{scalar.op}{f'_{text(scalar.detail)}' if scalar.detail else ''}({operands})"
        lines.append(f"  {names[scalar]}: {scalar.dtype.name} = {body}")
    for store in kernel.stores:
        lines.append(
            f"  {buffers[store.storage]}[{text(store.index)}] {store.combine or ''}= {names[store.value]}"
        )
    return lines


def step_text(step: Kernel | HostStep, buffers: Mapping[Storage, str]) -> str:
    if isinstance(step, Kernel):
        return "\n".join(_kernel_lines(step, buffers))
    reads, writes = (", ".join(buffers[storage] for storage in side) for side in (step.reads, step.writes))
    return f"{writes} = {step.node.attributes['name']}({reads})"


def buffer_names(plan: MemoryPlan) -> dict[Storage, str]:
    homes = {storage: f"temporary{position}" for position, storage in enumerate(plan.lifetimes)}
    homes |= {storage: f"out{position}" for position, storage in enumerate(plan.schedule.outputs)}
    homes |= {storage: f"in{position}" for position, storage in enumerate(plan.schedule.inputs)}
    return {storage: homes.get(home, "unused") for storage, home in plan.home.items()}


def kernels_text(plan: MemoryPlan) -> str:
    buffers = buffer_names(plan)
    return "\n".join(
        f"{title_of(step)} {position}: {step_text(step, buffers)}" for position, step in enumerate(plan.steps)
    )

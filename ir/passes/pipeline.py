"""Every pass, in order, and the driver that runs them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from braze.ir import notes
from braze.ir.graph import Graph
from braze.ir.hardware import Hardware
from braze.ir.kernel_verifier import verify_kernels
from braze.ir.passes.align_factors import align_factors
from braze.ir.passes.apply_extensions import Extension, apply_extensions
from braze.ir.passes.arrange import arrange
from braze.ir.passes.carry_storage_types import carry_storage_types
from braze.ir.passes.expand_convolutions import expand_convolutions
from braze.ir.passes.expand_fourier import expand_fourier
from braze.ir.passes.expand_routines import expand_routines
from braze.ir.passes.find_attention import find_attention
from braze.ir.passes.fuse import fuse
from braze.ir.passes.inline import inline
from braze.ir.passes.lower import lower
from braze.ir.passes.merge_products import merge_products
from braze.ir.passes.order import order
from braze.ir.passes.pack_weights import pack_weights
from braze.ir.passes.plan_memory import MemoryPlan, plan_memory
from braze.ir.passes.simplify import simplify
from braze.ir.passes.split import split
from braze.ir.passes.split_complex import split_complex
from braze.ir.verifier import verify

# Whether to check each pass's result. The tests and BRAZE_DEBUG turn it on.
verifying = False


@dataclass(frozen=True)
class Options:
    """What a pass may need beyond the IR."""

    extensions: Sequence[Extension] = ()  # The user's passes.
    donated: Sequence[int] = ()  # The positions of the inputs that the plan may write over.
    device: Hardware | None = None

    @property
    def hardware(self) -> Hardware:
        assert self.device is not None, "this pass runs before a device has been chosen"
        return self.device


PASSES: dict[str, Callable[[Any, Options], Any]] = {
    # From a `Graph` to a `Graph`, for any device.
    "inline": lambda graph, _: inline(graph),
    "split_complex": lambda graph, _: split_complex(graph),
    "carry_storage_types": lambda graph, _: carry_storage_types(graph),
    "simplify": lambda graph, _: simplify(graph),
    "apply_extensions": lambda graph, options: apply_extensions(graph, options.extensions),
    # From a `Graph` to a `Graph`, for one device.
    "expand_fourier": lambda graph, options: expand_fourier(graph, options.hardware),
    "expand_routines": lambda graph, options: expand_routines(graph, options.hardware),
    "expand_convolutions": lambda graph, options: expand_convolutions(graph, options.hardware),
    "find_attention": lambda graph, options: find_attention(graph, options.hardware),
    "merge_products": lambda graph, _: merge_products(graph),
    "align_factors": lambda graph, options: align_factors(graph, options.hardware),
    "pack_weights": lambda graph, options: pack_weights(graph, options.donated, options.hardware),
    # To a `Schedule` of kernels, and at last to a `MemoryPlan`.
    "lower": lambda graph, options: lower(graph, options.donated, options.hardware.decodes),
    "fuse": lambda schedule, _: fuse(schedule),
    "arrange": lambda schedule, _: arrange(schedule),
    "split": lambda schedule, options: split(schedule, options.hardware),
    "order": lambda schedule, _: order(schedule),
    "plan_memory": lambda schedule, _: plan_memory(schedule),
}
FIRST_FOR_DEVICE = "expand_fourier"


def run(subject: Any, options: Options, start: str = "inline", stop: str | None = None) -> Any:
    """Run the passes from `start` up to `stop`, which is left out. They edit a graph in place."""
    names = list(PASSES)
    for name in names[names.index(start) : None if stop is None else names.index(stop)]:
        listener = notes.listener.get()
        if listener and isinstance(subject, Graph) and name != "lower":
            subject = subject.copy()  # The listener keeps what it was shown.
        subject = PASSES[name](subject, options)
        if verifying:
            (verify if isinstance(subject, Graph) else verify_kernels)(subject, name)
        if listener:
            listener.observe(name, subject)
    return subject


def simplified(graph: Graph, extensions: Sequence[Extension] = ()) -> Graph:
    """Run the passes that are the same for every device."""
    result: Graph = run(graph, Options(extensions), stop=FIRST_FOR_DEVICE)
    return result


def to_kernels(graph: Graph, donated: Sequence[int], hardware: Hardware) -> MemoryPlan:
    """Run the rest, on a simplified graph."""
    plan: MemoryPlan = run(graph, Options((), donated, hardware), FIRST_FOR_DEVICE)
    return plan

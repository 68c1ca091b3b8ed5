"""Let attention store its results rounded, and where they are wanted, rather than leave that to a kernel."""

from __future__ import annotations

import collections
from dataclasses import replace

from braze.ir import symbolic
from braze.ir.kernel import Form, HostStep, Kernel, Scalars, Schedule, Storage, Store, axes_in
from braze.ir.symbolic import coefficient, hint, same


def absorb_casts(schedule: Schedule) -> list[Kernel | HostStep]:
    readers: dict[Storage, list[Kernel | HostStep]] = collections.defaultdict(list)
    for step in schedule.steps:
        for storage in step.reads:
            readers[storage].append(step)
    steps: list[Kernel | HostStep] = []
    absorbed = set()
    for step in schedule.steps:
        if isinstance(step, Kernel) and step.form is Form.ATTENTION:
            stores = list(step.stores)
            for position, store in enumerate(stores):
                if len(own := readers[store.storage]) != 1 or store.storage in schedule.outputs:
                    continue
                if (merged := _merged(step, store, own[0], schedule.scalars)) is not None:
                    stores[position] = merged
                    absorbed.add(own[0])
            step = step if (*stores,) == step.stores else replace(step, stores=(*stores,))
        if step not in absorbed:
            steps.append(step)
    return steps


def _merged(attention: Kernel, store: Store, reader: Kernel | HostStep, scalars: Scalars) -> Store | None:
    """Return the store that does the work of both, if `reader` only rounds and moves each element once."""
    if not isinstance(reader, Kernel) or reader.form is not Form.MAP or reader.overwrites:
        return None
    ops, (final, *others) = [x.op for x in reader.scalars], reader.stores
    if others or store.value.op != "dot" or ops not in (["load"], ["load", "cast"]):
        return None
    index = reader.loads[0].index
    axes = sorted(reader.outer, key=lambda axis: -hint(reader.stride(index, axis) or 0))
    shape = tuple(axis.extent for axis in axes)
    whole = same(symbolic.product(shape), store.storage.size)
    if not whole or not same(index, symbolic.ravel([axis.index for axis in axes], shape)):
        return None
    coordinates: dict[symbolic.Atom, symbolic.Index] = dict(zip(axes, symbolic.unravel(store.index, shape)))
    place = symbolic.substitute(final.index, coordinates.get)
    (feature,) = axes_in(store.index).intersection(attention.features)
    if reader.check is not None or not same(coefficient(place, feature), 1):
        return None
    value = scalars.make("cast", [store.value], final.storage.dtype, 1) if "cast" in ops else store.value
    return Store(final.storage, place, value)

"""Give attention's sums over the queries a kernel of their own, whose outer axis is the key.

Every program then owns its results, so nothing is added atomically and runs repeat exactly. The first
kernel leaves the second a few numbers for each query, such as softmax's peak and scale.
"""

from __future__ import annotations

from dataclasses import replace

from braze.ir import dtypes, symbolic
from braze.ir.kernel import (
    Form,
    Kernel,
    Scalar,
    Scalars,
    Storage,
    Store,
    count,
    scalars_in_order,
)


def turn_attention(kernel: Kernel, scalars: Scalars) -> list[Kernel]:
    """Return kernels that do the same work, and sum only over their inner axis."""
    (*batch, query), (key,) = kernel.outer, kernel.inner
    over_queries = [store for store in kernel.stores if store.value.detail is query]
    if not over_queries:
        return [kernel]

    def per_query(scalar: Scalar) -> bool:
        return kernel.level[scalar] > 0 and key not in kernel.dependence[scalar]

    place = symbolic.ravel([axis.index for axis in kernel.outer], tuple(axis.extent for axis in kernel.outer))
    kept = [store for store in kernel.stores if store not in over_queries]
    needed = scalars_in_order([store.value for store in over_queries], per_query)
    new: dict[Scalar, Scalar] = {}
    for old in filter(per_query, needed):
        kept.append(Store(Storage(old.dtype, count(kernel.outer)), place, old))
        new[old] = scalars.load(kept[-1].storage, place)
    # Softmax makes NaN of a row that is wholly masked, and that reaches every key.
    undefined = [scalars.make("ne", (x, x), dtypes.bool_) for x in new.values() if x.dtype.is_floating_point]
    for old in needed:
        if old in new:
            continue
        operands = [new[operand] for operand in old.operands]
        if old.op == "dot" and old.detail is not query:
            left, right, live = operands
            for test in undefined if live.op != "constant" else ():
                live = scalars.make("bitwise_or", (live, test), dtypes.bool_)
            operands = [right, left, live]
        new[old] = scalars.make(old.op, operands, old.dtype, old.cost, old.detail, old.storage, old.index)
    stores = tuple(replace(store, value=new[store.value]) for store in over_queries)
    turned = Kernel(Form.ATTENTION, (*batch, key), (query,), stores)
    return [replace(kernel, stores=tuple(kept)), turned] if kept else [turned]

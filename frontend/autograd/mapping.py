"""`vmap`."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from braze.core.recording.registry import functions
from braze.core.tensor.levels import Unbatchable
from braze.core.tensor.nested import children_of, tensors_in, with_tensors
from braze.core.tensor.tensors import Tensor
from braze.core.transforms.batching import Batch

Pairs = Sequence[tuple[Tensor, int | None]]


def _dims_for(dims: Any, tree: Any) -> list[int | None]:
    """Return a dimension for each tensor in `tree`. One number or None stands for a whole branch."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(tensors_in(tree))
    keyed = isinstance(tree, dict) and isinstance(dims, dict) and dims.keys() == tree.keys()
    own, branches = [dims[key] for key in tree] if keyed else list(children_of(dims)), list(children_of(tree))
    if len(own) != len(branches) or isinstance(tree, dict) != keyed:
        raise ValueError(f"vmap: the dimensions {dims} do not match the structure of the values")
    return [dim for pair in zip(own, branches) for dim in _dims_for(*pair)]


def _placed(result: Any, out_dims: Any) -> Pairs:
    single = isinstance(result, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1
    return list(zip(tensors_in(result), _dims_for(out_dims[0] if single else out_dims, result)))


def _at_once(run: Callable[..., Any], pairs: Pairs, size: int, out_dims: Any, randomness: str) -> Any:
    with Batch(size, randomness) as level:
        try:
            result = run([x if dim is None else level.wrapped(x.movedim(dim, 0)) for x, dim in pairs])
        except Unbatchable as error:
            if error.level is not level or randomness == "same" or not size:
                raise
            reason = str(error)
        else:
            outputs = []
            for output, dim in _placed(result, out_dims):
                inner, mapped = level.opened(output)
                if dim is None and mapped:
                    raise ValueError(
                        "vmap: a result that differs between samples cannot have an out_dim of None"
                    )
                inner = inner if dim is None or mapped else inner.expand(size, *inner.shape)
                outputs.append(inner if dim is None else inner.movedim(0, dim))
            return with_tensors(result, outputs)
    warnings.warn(
        f"{reason}. PyTorch refuses this; braze starts again, with a call for each sample", stacklevel=3
    )
    with Batch(-1, randomness):  # It wraps nothing, and only says whether draws are allowed.
        results = [run([x if dim is None else x.select(dim, i) for x, dim in pairs]) for i in range(size)]
    return _joined(results, out_dims, "stack")


def _joined(results: list[Any], out_dims: Any, join: str) -> Any:
    columns = zip(zip(*map(tensors_in, results)), _placed(results[0], out_dims))
    return with_tensors(
        results[0], [x[0] if dim is None else functions[join](x, dim) for x, (_, dim) in columns]
    )


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Map a function over a dimension. It runs once, on tensors that stand for every position."""
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(f"vmap: randomness must be 'error', 'different' or 'same', not {randomness!r}")
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"vmap: chunk_size should be None or greater than 0, not {chunk_size}")

    @functools.wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        pairs = list(zip(tensors_in(args), _dims_for(in_dims, args)))
        if not all(dim is None or -tensor.ndim <= dim < tensor.ndim for tensor, dim in pairs):
            raise ValueError(
                f"vmap: in_dims {in_dims} is out of range for {[list(x.shape) for x, _ in pairs]}"
            )
        sizes = {tensor.shape[dim] for tensor, dim in pairs if dim is not None}
        if len(sizes) != 1:
            raise ValueError(f"vmap: the mapped dimensions need one size, not {sorted(sizes)}")
        (size,) = sizes

        def run(tensors: list[Tensor]) -> Any:
            return func(*with_tensors(args, tensors), **kwargs)

        if chunk_size is None or size <= chunk_size:
            return _at_once(run, pairs, size, out_dims, randomness)
        results, state = [], functions["get_rng_state"]()
        for start in range(0, size, chunk_size):
            if randomness == "same":
                functions["set_rng_state"](state)
            length = min(chunk_size, size - start)
            chunks = [(x if dim is None else x.narrow(dim, start, length), dim) for x, dim in pairs]
            results.append(_at_once(run, chunks, length, out_dims, randomness))
        return _joined(results, out_dims, "cat")

    return transformed

"""The further names that a script about state may use."""

import copy
import functools
import importlib
import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

import braze
from braze.runtime import realize


# Hooks are top-level functions, so that a module that has one can be pickled.
def scale_output(factor, module, arguments, output):
    return output * factor


def shift_input(amount, module, arguments):
    return arguments[0] + amount


def scale_gradients(factor, module, gradients, _):
    return tuple(None if gradient is None else gradient * factor for gradient in gradients)


def through_file(writer, reader, value, **options):
    file = io.BytesIO()
    writer.save(value, file, **options)
    return reader.load(io.BytesIO(file.getvalue()), weights_only=False)


def together(work, count=3):
    """Return `work(k)` for each k, from threads that switch as often as they can."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(work, range(count)))
    finally:
        sys.setswitchinterval(usual)


def bytes_kept_by(tensors):
    """Count the buffers that braze's tensors keep alive, pending or not."""
    seen, stack, total = set(), [tensor._cell.node for tensor in tensors], 0
    while stack:
        if (node := stack.pop()) is not None and node not in seen:
            seen.add(node)
            total += node.signature.type.nbytes * (node.buffer is not None)
            stack += node.operands
    return total


def extend(names):
    library, read = names["t"], names["read"]

    def crossed(value):
        """On braze, a trip through PyTorch and back."""
        return through_file(torch, library, through_file(library, torch, value))

    def read_all(value):
        if isinstance(value, dict):
            for key, item in value.items():
                read(np.frombuffer(str(key).encode(), np.uint8))
                read_all(item)
        elif isinstance(value, (list, tuple)):
            for item in value:
                read_all(item)
        else:
            read(np.array(value) if isinstance(value, (bool, int, float)) else value)

    def keep_slices(rounds, cut):
        """Keep a part of each round's activation. Read the parts, and whether memory stayed bounded."""
        kept, weight = [], names["make"](1, [16, 64], "float64")
        for seed in range(rounds):
            hidden = (names["make"](seed, [64, 16], "float64") @ weight).tanh()
            kept.append(cut(hidden))
            read(hidden.sum())
        allowed = realize.WATCHED_BYTES + 3 * hidden.nbytes + sum(part.nbytes for part in kept)
        read(np.array(library is not braze or bytes_kept_by(kept) <= allowed))
        read(library.stack(kept))

    names |= {
        "nn": library.nn,
        "checkpoint": importlib.import_module(f"{library.__name__}.utils.checkpoint").checkpoint,
        "copy": copy,
        "pickled": lambda value: pickle.loads(pickle.dumps(value)),
        "saved": functools.partial(through_file, library, library),
    }
    hooks = (scale_output, shift_input, scale_gradients)
    names |= {hook.__name__: functools.partial(functools.partial, hook) for hook in hooks}
    names |= {function.__name__: function for function in (crossed, read_all, keep_slices, together)}

"""A fuzzed program is a script that runs on either library. These are the names that it may use."""

import ast
import functools
import math
from dataclasses import dataclass

import numpy as np
import torch

from braze.core.recording import host_memory
from tests.fuzz import state_names

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, math.inf, -math.inf, math.nan, 1e30, -1e-30, 1e-40, 65504.0, 100.0]


@dataclass(frozen=True)
class Script:
    """Lines that run once for each triple of sizes, which they see as `a`, `b` and `c`."""

    sizes: tuple
    lines: tuple
    guarded_side: str | None
    threads: int = 1
    about_state: bool = False

    def __str__(self):
        return "\n".join(
            [f"# {(self.sizes, self.guarded_side, self.threads, self.about_state)}", *self.lines, ""]
        )

    @classmethod
    def parse(cls, text):
        head, *lines = text.splitlines()
        sizes, *settings = ast.literal_eval(head.removeprefix("# "))
        return cls(sizes, tuple(line for line in lines if not line.startswith("#")), *settings)


@functools.lru_cache(4096)
def compiled(line):
    return compile(line, "<script>", "exec")


def array(seed, shape, dtype, kind="normal"):
    """`grid` values tie and cancel exactly; `special` ones include each type's extremes."""
    return _values(seed, tuple(shape), dtype, kind).copy()


@functools.lru_cache(256)
def _values(seed, shape, dtype, kind):
    random = np.random.default_rng(seed)
    if dtype == "bool":
        return np.asarray(random.random(shape) < 0.6)
    if "int" in dtype:
        limits = np.iinfo(dtype)
        values = random.integers(1 if kind == "positive" else max(limits.min, -9), 10, shape)
        extremes = [limits.min, limits.max, limits.max - 1, 0]
    else:
        values = random.integers(-6, 7, shape) / 2 if kind == "grid" else random.standard_normal(shape)
        values, extremes = np.abs(values) + 0.25 if kind == "positive" else values, SPECIAL
    if kind == "special":
        values = np.where(random.random(shape) < 0.3, random.choice(extremes, shape), values)
    return np.asarray(values).astype("float32" if dtype == "bfloat16" else dtype)


def namespace(library, sizes, readings, about_state=False):
    """Each `read` adds the line, dtype, shape and values of its argument to `readings`."""

    def make(seed, shape, dtype, kind="normal", grad=False):
        tensor = library.tensor(array(seed, shape, dtype, kind), dtype=getattr(library, dtype))
        return tensor.requires_grad_(grad)

    def indices(seed, shape, size, distinct=False):
        random = np.random.default_rng(seed)
        drawn = random.permutation(size)[: shape[0]] if distinct else random.integers(0, size, tuple(shape))
        return library.tensor(drawn)

    def read(x):
        if x is None:
            readings.append((names["line"], "None", (), np.zeros(0)))
            return
        dtype = str(x.dtype).rpartition(".")[2]
        # Unlike numpy(), this leaves the memory of braze's tensor private.
        if isinstance(x, torch.Tensor):
            values = (x.detach().double() if "float" in dtype else x).numpy()
        else:
            values = x if isinstance(x, np.ndarray) else host_memory.read(x)
        values = np.array(values, np.float64 if "float" in dtype else np.int64).reshape(-1)
        readings.append((names["line"], dtype, tuple(x.shape), values))

    def realize(*tensors):
        if library is not torch:
            # A gradient is None once shrinking has dropped its backward pass, and that is no failure.
            library.realize(*(tensor for tensor in tensors if tensor is not None))

    names = {"t": library, "F": library.nn.functional, "np": np, "inf": math.inf, **dict(zip("abc", sizes))}
    names |= {function.__name__: function for function in (array, make, indices, read, realize)}
    if about_state:
        state_names.extend(names)
    return names


def run(library, script, sizes):
    """Return what the script reads."""
    readings = []
    names = namespace(library, sizes, readings, script.about_state)
    try:
        with np.errstate(all="ignore"):
            for line in script.lines:
                names["line"] = line
                try:
                    exec(compiled(line), names)
                except Exception as error:
                    error.add_note(f"in: {line}")
                    raise
    finally:
        names.clear()  # It is part of a cycle, and its tensors must not join the next program's plans.
    return readings

"""Write a program line by line, running each on PyTorch to learn what the next may do."""

import itertools
import math
import random
from dataclasses import dataclass

import torch

from tests.fuzz import scripts

FLOATS = ("float32", "float64", "float16", "bfloat16")
DTYPES = (*FLOATS, "bool", "uint8", "int8", "int16", "int32", "int64")
MOST_ELEMENTS = 60_000


class Rejected(Exception):
    """The statement is not valid here."""


@dataclass
class Memory:
    """What is known of the storage that some variables may share, at any sizes."""

    shared: bool = False  # With NumPy, whose writes no version counter sees.
    taped: bool = False  # A gradient may read it.
    overlaps: bool = False  # Some view has an element twice, and a write through it is undefined.


class Draft:
    def __init__(self, sizes, dtype, kind, differentiates):
        self.sizes, self.dtype, self.kind, self.differentiates = sizes, dtype, kind, differentiates
        self.random = random.Random(0)
        self.lines, self.leaves, self.used = [], [], []
        self.memories = {}
        self.numbers = itertools.count()
        self.replay()

    def replay(self):
        self.names = scripts.namespace(torch, self.sizes, []) | {"line": "", "read": lambda x: None}
        for line in self.lines:
            exec(scripts.compiled(line), self.names)

    def __getitem__(self, name):
        return self.names[name]

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def seed(self):
        return self.random.randrange(1000)

    def size(self):
        return self.pick("a", "b", "c", "a", "b", "c", "1", "2", "3")

    def dim(self, x):
        return self.random.randrange(-self[x].ndim, self[x].ndim) if self[x].ndim else 0

    def emit(self, line):
        try:
            exec(scripts.compiled(line), self.names)
        except (RuntimeError, IndexError, ValueError, TypeError, ArithmeticError, AssertionError):
            raise Rejected from None
        self.lines.append(line)

    def define(self, expression, aliasing=None, prefix="v"):
        name = f"{prefix}{next(self.numbers)}"
        self.emit(f"{name} = {expression}")
        if math.prod(self[name].shape) > MOST_ELEMENTS or self[name].ndim > 6:
            raise Rejected
        self.memories[name] = self.memories[aliasing] if aliasing else Memory()
        self.note_tape(name)
        return name

    def note_tape(self, result):
        if getattr(self[result], "requires_grad", False):
            for name in (result, *self.used):
                self.memories[name].taped = True

    def fresh(self, shape=None, dtype=None, kind=None, grad=True):
        if shape is None:
            shape = "[" + ", ".join(self.size() for _ in range(self.pick(0, 1, 1, 2, 2, 2, 2, 3, 3, 4))) + "]"
        dtype = dtype or (self.dtype if self.chance(0.85) else self.pick(*DTYPES))
        if math.prod(eval(shape, self.names)) > MOST_ELEMENTS:
            raise Rejected  # Before the values are drawn, which may take seconds.
        grad = grad and self.differentiates and dtype in FLOATS and self.chance(0.8)
        name = self.define(f"make({self.seed()}, {shape}, {dtype!r}, {kind or self.kind!r}{', True' * grad})")
        self.leaves += [name] * grad
        self.used.append(name)
        return name

    def variables(self, prefix="v"):
        return [name for name in self.memories if name[0] == prefix]

    def existing(self, suits=lambda x: True, prefix="v"):
        """Prefer the newest, so that chains grow long enough to fuse."""
        names = [name for name in self.variables(prefix) if suits(self[name])]
        if not names:
            raise Rejected
        self.used.append(names[-1] if self.chance(0.6) else self.pick(*names))
        return self.used[-1]

    def tensor(self, least_rank=0):
        if not any(self[name].ndim >= least_rank for name in self.variables()):
            return self.fresh("[" + ", ".join(self.size() for _ in range(max(least_rank, 2))) + "]")
        return self.existing(lambda x: x.ndim >= least_rank)

    def floating(self, *shape):
        """Return a floating tensor of this rank: an existing one if possible, else one of this shape."""
        if self.chance(0.7):
            try:
                return self.existing(lambda x: x.ndim == len(shape) and x.is_floating_point() and x.numel())
            except Rejected:
                pass
        return self.fresh(
            f"[{', '.join(map(str, shape))}]", self.dtype if self.dtype in FLOATS else "float32"
        )

    def like(self, x, shape=None, **options):
        return self.fresh(shape or f"{x}.shape", str(self[x].dtype).removeprefix("torch."), **options)

    def partner(self, x):
        """Return a tensor that broadcasts to `x`."""
        shape = self[x].shape
        if self.chance(0.5):
            fitting = [
                name
                for name in self.variables()
                if self[name].ndim <= len(shape)
                and all(own in (1, other) for own, other in zip(self[name].shape[::-1], shape[::-1]))
            ]
            self.used.append(self.pick(*fitting))
            return self.used[-1]
        dims = range(self.pick(0, 0, self.random.randint(0, len(shape))), len(shape))
        return self.fresh("[" + ", ".join(f"{x}.shape[{d}]" if self.chance(0.8) else "1" for d in dims) + "]")

    def forget(self, name):
        self.emit(f"del {name}")
        del self.memories[name]

    def attempt(self, rule, entropy):
        """Add a rule's statements, or nothing. Operands often die, which lets their memory be reused."""
        self.random.seed(self.random.getrandbits(64) ^ entropy)
        before, self.used = (list(self.lines), list(self.leaves), dict(self.memories)), []
        try:
            rule(self)
        except (Rejected, RuntimeError):  # PyTorch refuses even a look at some views after a write.
            self.lines, self.leaves, self.memories = before
            self.replay()
            return
        for name in dict.fromkeys(self.used):
            if name in self.variables()[:-1] and name not in self.leaves and self.chance(0.6):
                self.forget(name)

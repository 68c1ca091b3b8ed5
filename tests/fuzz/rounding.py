"""Decide whether a result differs from PyTorch's by more than rounding can explain.

No fixed tolerance is both sound and tight: cancellation magnifies a rounding error, and a comparison
turns one into a jump. So a result that is not within a few ulps is judged by running PyTorch again with
noise of a few ulps in every operation that may round differently. How far each element moves is its
tolerance. Operations that IEEE 754 or integer arithmetic fixes get no noise, so ties, comparisons and
casts of exact values must match exactly. A result that PyTorch leaves unspecified is replaced at random.
"""

import itertools
import math

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.fuzz.precision import precisely

MOST_SAMPLES = 48
# The noise, in units of each type's epsilon. Half types accumulate in float32, and so only round once.
POINTWISE_NOISE, FOLD_NOISE, HALF_NOISE = 4, 8, 1

MOVES = """clone copy _to_copy cat stack flip roll repeat constant_pad_nd index index_select gather where
    fill zero masked_fill tril triu embedding sort lift_fresh _unsafe_view scatter index_put zeros_like
    ones_like new_zeros zeros ones full scalar_tensor empty empty_like new_empty new_empty_strided
    empty_strided slice_backward select_backward diagonal_backward threshold_backward reflection_pad1d
    replication_pad1d arange squeeze unsqueeze transpose t full_like new_ones"""
CORRECTLY_ROUNDED = "add sub rsub mul neg abs sign sgn floor ceil round trunc frac fmod copysign nan_to_num"
# Exact, but for which of two zeros they return.
CHOICES = """maximum minimum max min amax amin relu clamp clamp_min clamp_max cummax hardtanh remainder
    max_pool2d_with_indices adaptive_max_pool2d"""
# What these make of infinities, NaN and overflow depends on the algorithm.
LAYERS = (
    "convolution",
    "_norm",
    "attention",
    "var",
    "std",
    "prod",
    "lerp",
    "addc",
    "gelu",
    "loss",
    "logcumsum",
)
ZERO_TESTS = ("logical_not", "logical_and", "logical_or", "any", "all")
PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot")
# These subtract terms as large as their inputs.
CANCELLING = (
    "gelu",
    "_norm",
    "softmax",
    "logsumexp",
    "lerp",
    "addc",
    "attention",
    "silu_b",
    "sigmoid_b",
    "elu_b",
)
MOVES, CORRECTLY_ROUNDED, CHOICES = (set(names.split()) for names in (MOVES, CORRECTLY_ROUNDED, CHOICES))


def _floats(tree):
    if isinstance(tree, (list, tuple)):
        return [x for item in tree for x in _floats(item)]
    return [tree] if isinstance(tree, torch.Tensor) and tree.is_floating_point() and tree.numel() else []


def _largest(x):
    return x.double().nan_to_num(0, 0, 0).abs().max().item()


def _is_wild(x):
    return not x.double().abs().max().item() < min(torch.finfo(x.dtype).max, 1e38) ** 0.45 * 32


def _fold_noise(result, inputs):
    """No wider type can show how far PyTorch's float64 sums stray, which grows with their length."""
    terms = max((x.numel() for x in inputs), default=0) if result.dtype is torch.float64 else 0
    return FOLD_NOISE * max(1.0, math.sqrt(terms) / 32)


class Noise(TorchDispatchMode):
    """Samples come in pairs of opposite sign, so that a jump within reach is crossed by one of them."""

    def __init__(self, sample, gaps):
        super().__init__()
        self.gaps, self.tests = gaps, itertools.count()
        self.generator = torch.Generator().manual_seed(sample // 2)
        self.precise = sample % 4 >= 2
        # Noise never lands on zero or makes a tie, as another way of rounding may. Coarse rounding does.
        self.coarse = sample >= 8 and sample % 8 >= 6
        # An unspecified float may be NaN or either infinity.
        self.extreme = (-1) ** (sample // 8) * math.inf if self.coarse else math.nan
        # What the processor makes of an undefined cast is one of the possible results too.
        self.spoils_casts = sample % 8 != 3
        # The epsilon of the half type that was last widened, and of the one that attention was given.
        self.widened = self.attended = 0.0
        self.sign = 1 if sample % 2 else -1

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Nothing is compiled here, and importing Dynamo takes seconds.

    def uniform(self, x):
        return (torch.rand(x.shape, generator=self.generator, dtype=torch.float64) * 2 - 1) * self.sign

    def shaken(self, x, units, scale=0.0):
        facts = torch.finfo(x.dtype)
        step = facts.eps * (HALF_NOISE if x.element_size() == 2 else units)
        floor = facts.tiny * (facts.eps if x.dtype is torch.float16 else 1)
        wide = x.double()
        # The largest finite value stands in for an overflow that a slightly smaller result would avoid.
        reach = step * (wide.abs() + scale) + floor
        moved = wide + self.uniform(x) * reach
        if self.coarse:
            quantum = (2 * reach).log2().floor().exp2()
            moved = (wide / quantum).round() * quantum
            moved = torch.where(moved == 0, 0 * self.uniform(x), moved)
        return torch.where(wide.isfinite(), moved, wide).to(x.dtype)

    def shaken_input(self, x):
        if isinstance(x, (list, tuple)):
            return type(x)(map(self.shaken_input, x))
        if not _floats(x):
            return x
        return torch.empty_like(x).copy_(torch.where(x == 0, x, self.shaken(x, FOLD_NOISE)))

    def tied(self, x, other=0):
        """Make `x` equal `other` at half the places where earlier samples show that rounding could."""
        key = next(self.tests)
        if not isinstance(x, torch.Tensor) or not _floats(x):
            return x
        other = torch.as_tensor(other, dtype=torch.float64)
        gap = x.double() - other
        low, high = self.gaps.get((key, x.shape), (gap, gap))
        low, high = self.gaps[key, x.shape] = low.minimum(gap), high.maximum(gap)
        chosen = (low < high) & (2 * low <= high) & (2 * high >= low) & (self.uniform(x) > 0)
        return torch.where(chosen, other.to(x.dtype), x)

    def rounded_weights(self, x):
        return (x * (1 + self.uniform(x) * self.attended)).to(x.dtype)

    def scramble(self, x, where=True):
        junk = (self.uniform(x) * (0 if self.coarse else 100)).to(torch.int64).to(x.dtype)
        if x.is_floating_point() and self.sign > 0:
            junk = torch.full_like(x, self.extreme)
        x.copy_(torch.where(torch.as_tensor(where), junk, x))

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options, name = options or {}, operation.overloadpacket.__name__.removesuffix("_")
        backward = torch._C._current_graph_task_id() != -1
        if name in ("eq", "ne"):
            first, second = arguments
            if isinstance(second, torch.Tensor):
                first, second = (first, second) if not second.ndim else torch.broadcast_tensors(first, second)
            arguments = self.tied(first, second), second
        elif name in ZERO_TESTS or name == "_to_copy" and options.get("dtype") is torch.bool:
            arguments = [self.tied(x) for x in arguments]
        if operation.is_view or name in MOVES and not (name == "index_put" and any(arguments[3:])):
            result = operation(*arguments, **options)
            if name in ("_to_copy", "copy") and self.spoils_casts:
                self.spoil_cast(arguments[name == "copy"], result)
            if name == "_to_copy" and result.dtype is torch.float32 and _floats(arguments[:1]):
                self.widened = torch.finfo(arguments[0].dtype).eps
            return result
        inputs = _floats(arguments)
        unruly = backward or any(word in name for word in LAYERS)
        wild, cancels = unruly and any(map(_is_wild, inputs)), any(word in name for word in CANCELLING)
        pointwise = torch.Tag.pointwise in operation.tags or name in ("floor_divide", "gelu", "hardswish")
        # A scalar meets a half tensor rounded in some of PyTorch's kernels and unrounded in others.
        mixed = any(x.element_size() == 2 for x in inputs) and not all(
            isinstance(x, torch.Tensor) and x.ndim and x.dtype is inputs[0].dtype for x in arguments
        )
        exact = name in CORRECTLY_ROUNDED and not backward and "alpha" not in options and not mixed
        sizes = [_largest(x) for x in inputs if cancels] or [0.0]
        if not exact and name not in CHOICES and (not pointwise or name in ("add", "sub", "rsub")):
            # Noise in the inputs stands for the errors of partial sums, which cancellation does not shrink.
            kept = operation._schema.is_mutable + 0
            running = (3, 4) if name == "native_batch_norm" else ()
            arguments = [
                x if position < kept or position in running else self.shaken_input(x)
                for position, x in enumerate(arguments)
            ]
        # One of PyTorch's paths for half attention keeps the weights in float32. The others round them.
        if name == "_safe_softmax":
            self.attended = max(self.attended, self.widened)
        if name == "_softmax_backward_data":
            arguments = [self.rounded_weights(arguments[0]), *arguments[1:]]
        # Functions of one argument are approximations too: the error of half-precision erf is absolute.
        approximate = not exact and (not pointwise or len(arguments) == 1)
        widens = self.precise and approximate and not operation._schema.is_mutable
        result = precisely(operation, *arguments, **options) if widens else operation(*arguments, **options)
        outputs = _floats(result)
        if name == "native_batch_norm" and arguments[5]:
            outputs += _floats(arguments[3:5])
        for x in outputs:
            if name in CHOICES:
                x.copy_(torch.where((x == 0) & (self.uniform(x) > 0), -x, x))
            elif not exact:
                scale = self.cancelled(name, sizes, x) if cancels else 0.0
                x.copy_(self.shaken(x, POINTWISE_NOISE if pointwise else _fold_noise(x, inputs), scale))
            if name in ("_safe_softmax", "_softmax_backward_data"):
                x.copy_(self.rounded_weights(x))
            if name == "_safe_softmax":
                # PyTorch's attention adds -inf where a mask is false, so that a NaN there survives.
                self.scramble(x, inputs[0].isnan().any(-1, True))
            if name in PRODUCTS and not widens and math.prod(map(_largest, inputs[-2:])) > 1e38:
                # A fused multiply-add does not overflow in its product, and so may avoid inf - inf.
                # Nor does float64, whose infinities stay: a sort, say, must see them in some sample.
                self.scramble(x, ~x.isfinite())
            if "alpha" in options and x.dtype is torch.float16:
                # PyTorch's vectors keep the scaled term in float32, and its scalar tail lets it overflow.
                self.scramble(x, ~x.isfinite())
            if unruly and (wild or _is_wild(x)):
                self.scramble(x)
        return result

    @staticmethod
    def cancelled(name, sizes, x):
        if "_norm_backward" in name:
            return sizes[0] * max(1.0, *sizes[1:]) ** 2
        return max(sizes[0], _largest(x)) if name != "_softmax" else 0.0

    def spoil_cast(self, source, result):
        """C leaves the conversion of a float that is out of an integer type's range undefined."""
        if source.is_floating_point() and not result.is_floating_point() and result.dtype is not torch.bool:
            limits, wide = torch.iinfo(result.dtype), source.double()
            self.scramble(result, ~((wide > limits.min - 1.0) & (wide < limits.max + 1.0)))


def _near(got, want, dtype):
    same = (got == want) | (got != got) & (want != want)
    if "float" not in dtype:
        return same
    step = torch.finfo(getattr(torch, dtype)).eps * (HALF_NOISE if "16" in dtype else POINTWISE_NOISE)
    return same | np.isfinite(want) & (np.abs(got - want) <= step * np.abs(want))


def _explained(got, samples, dtype):
    varies = (samples != samples[0]).any(0)
    if "float" not in dtype:
        return varies
    finite = np.isfinite(samples)
    # Between a finite value and an infinite one, or between infinities, anything is possible.
    unstable = varies & ~finite.all(0) & ~np.isnan(samples).all(0)
    low, high = samples.min(0), samples.max(0)
    return unstable | finite.all(0) & (got >= 2 * low - high) & (got <= 2 * high - low)


class Judge:
    """`run()` returns PyTorch's readings."""

    def __init__(self, run):
        self.run = run
        self.expected = run()
        self.samples = [self.expected]
        self.gaps = {}  # For each test of equality, the range of the difference over the samples.

    def complaint(self, readings):
        """Return what is wrong with these readings, or None."""
        for position, (mine, theirs) in enumerate(zip(readings, self.expected, strict=True)):
            (line, dtype, shape, got), want = mine, theirs[3]
            if (dtype, shape) != theirs[1:3]:
                return f"{line}: got {dtype} {shape}, expected {theirs[1]} {theirs[2]}"
            with np.errstate(all="ignore"):
                wrong = ~_near(got, want, dtype)
                while wrong.any():
                    samples = np.array([sample[position][3] for sample in self.samples])
                    wrong &= ~_explained(got, samples, dtype)
                    if wrong.any() and len(self.samples) > MOST_SAMPLES:
                        at = wrong.argmax()
                        return (
                            f"{line}: {wrong.sum()} of {wrong.size} differ; element {at} of {dtype} {shape} "
                            f"is {got[at]}, expected {want[at]} "
                            f"({samples[:, at].min()} to {samples[:, at].max()})"
                        )
                    for _ in range(2 * wrong.any()):
                        with Noise(len(self.samples) - 1, self.gaps):
                            self.samples.append(self.run())
        return None

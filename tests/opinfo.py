"""Check braze against the sample inputs of PyTorch's own operator test database (OpInfo).

    python -m tests.opinfo                 # the score, and a line per failing entry
    python -m tests.opinfo -k 'conv|pool'  # entries whose name matches
    python -m tests.opinfo --dtype int64 --samples 0 --strided

Needs torch and expecttest beside braze. An entry passes when values, shapes, dtypes and gradients
match PyTorch's on every sample tried. LEFT_OUT names the entries that it skips: random, private, sparse
and prototype ones, and a few that it cannot call.
The tolerance grows where PyTorch itself strays from its float64 result, and choices that PyTorch leaves
open (among tied values, of sign, of null-space basis) are not compared. An entry that raises
NotImplementedError counts as missing; any other error or difference is a failure.
"""

import argparse
import dataclasses
import functools
import importlib
import random
import re
import sys
import warnings

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db

LEFT_OUT = re.compile(
    r"^(_[^_]|torch\.|native_|masked\.|sparse|jiterator|unsafe_|grid_sampler|as_strided_)"
    r"|_backward|triton|empty|rand|dropout|rrelu|fractional|lowrank|linear_cross_entropy"
    r"|^(cauchy|exponential|geometric|log_normal|normal|uniform|bernoulli|multinomial|to_sparse|slice|to"
    r"|chalf|hash_tensor|resize_|resize_as_|nn\.functional\.multi_head_attention_forward)$"
)
# Vectors of these factorizations are defined only up to sign, so only magnitudes are compared.
UP_TO_SIGN = {"linalg.eigh", "qr", "linalg.qr"}
# These may return the index of any one of several equal values.
ANY_OF_TIES = {"sort", "argsort", "topk", "kthvalue", "median", "nanmedian", "mode"}
# OpInfo lists the first two operands of these in the opposite order.
SWAPPED = {"where", "einsum", "nn.functional.embedding"}
TOLERANCE = {
    "float64": 1e-7,
    "float32": 2e-4,
    "float16": 1e-2,
    "bfloat16": 5e-2,
    "complex64": 2e-4,
    "complex128": 1e-7,
}


def dtype_name(dtype):
    return str(dtype).rpartition(".")[2]


def to_numpy(tensor):
    tensor = tensor.detach().clone()  # This also resolves a lazy conjugate.
    return np.array((tensor.float() if dtype_name(tensor.dtype) == "bfloat16" else tensor).numpy(), order="C")


def widen(value):
    """Return a floating or complex tensor or dtype in double precision."""
    if isinstance(value, torch.dtype):
        return torch.float64 if value.is_floating_point else torch.complex128 if value.is_complex else value
    if isinstance(value, torch.Tensor):
        return value.detach().to(widen(value.dtype)).requires_grad_(value.requires_grad)
    return value


def convert(value, lib, leaves, strided):
    """Rebuild a sample's argument in `lib`, collecting the tensors that need gradients."""
    if isinstance(value, torch.Tensor):
        data = to_numpy(value)
        if strided and data.ndim:
            data = np.repeat(data, 2, axis=-1)
        tensor = lib.tensor(data, dtype=getattr(lib, dtype_name(value.dtype)))
        if value.requires_grad:
            leaves.append(tensor.requires_grad_())
        return tensor[..., ::2] if strided and data.ndim else tensor
    if isinstance(value, (torch.dtype, torch.memory_format, torch.layout)):
        return getattr(lib, dtype_name(value))
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, torch.nn.Module):
        return getattr(lib.nn, type(value).__name__)()
    if isinstance(value, dict):
        return {key: convert(item, lib, leaves, strided) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [convert(item, lib, leaves, strided) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def resolve(lib, name):
    """Return the function of that dotted name or, where PyTorch has none, the Tensor method or property."""
    path = name.split(".")
    if len(path) > 1 or callable(getattr(torch, name, None)):
        found = functools.reduce(getattr, path, lib)
        return (lambda a, b, *rest, **kwargs: found(b, a, *rest, **kwargs)) if name in SWAPPED else found
    member = getattr(lib.Tensor, name)
    return member if callable(member) else lambda tensor: getattr(tensor, name)


def flatten(value):
    return [leaf for item in value for leaf in flatten(item)] if isinstance(value, (list, tuple)) else [value]


def determined(name, sample, outputs):
    """Return the part of the outputs on which all correct implementations agree."""
    if (
        name in ANY_OF_TIES
        and not sample.kwargs.get("stable")
        and len(sample.input.unique()) < sample.input.numel()
    ):
        values = [] if name == "argsort" else [outputs[0].detach()]
        return values + [size for output in outputs for size in output.shape]
    if name in ("linalg.eig", "linalg.eigvals"):
        return [outputs[0].detach().abs().sort(-1).values, *outputs[-1].shape]
    if name in ("svd", "linalg.svd"):
        (u, s, v), rank = outputs, min(sample.input.shape[-2:])
        kept = [u[..., :rank], s, v[..., :rank] if name == "svd" else v[..., :rank, :]]
        return [output.abs() for output in kept] + [*u.shape, *v.shape]
    return [output.abs() for output in outputs] if name in UP_TO_SIGN else outputs


def evaluate(lib, op, sample, strided):
    """Return the outputs, then the gradients, as (dtype, array) pairs."""
    leaves = []
    args, kwargs = convert(((sample.input, *sample.args), sample.kwargs), lib, leaves, strided)
    outputs = determined(op.name, sample, flatten(resolve(lib, op.name)(*args, **kwargs)))
    roots = [output for output in outputs if getattr(output, "requires_grad", False)]
    if roots and leaves:
        state = np.random.RandomState(0)
        seeds = [lib.tensor(state.uniform(0.5, 1.5, tuple(root.shape)), dtype=root.dtype) for root in roots]
        gradients = lib.autograd.grad(roots, leaves, seeds, allow_unused=True)
        outputs += [lib.zeros_like(leaf) if g is None else g for leaf, g in zip(leaves, gradients)]
    return [
        (dtype_name(output.dtype), to_numpy(output))
        if isinstance(output, lib.Tensor)
        else ("python", np.array(output))
        for output in outputs
    ]


def allowance(dtype, want, exact):
    """Return the error allowed in each element, given PyTorch's result and its float64 counterpart."""
    size = np.nan_to_num(np.abs(want).astype(float), posinf=0)
    typical = np.median(size[size > 0]) if size.any() else 0
    allowed = TOLERANCE.get(dtype, 1e-4) * (size + max(typical, 0.1))
    if exact.shape != want.shape:
        return allowed
    drift = np.abs(want - exact.astype(want.dtype)) / allowed
    return allowed * (1 + 4 * drift[np.isfinite(drift)].max(initial=0))


def compare(got, want, exact):
    assert len(got) == len(want), f"{len(got)} results, expected {len(want)}"
    for index, ((got_dtype, a), (want_dtype, b)) in enumerate(zip(got, want)):
        assert (got_dtype, a.shape) == (want_dtype, b.shape), (
            f"result {index} is {got_dtype}{a.shape}, expected {want_dtype}{b.shape}"
        )
        if b.dtype.kind in "fc":
            double = exact[index][1]
            if double.shape == b.shape:  # Rounding gives PyTorch a few NaNs that its double precision lacks.
                b = np.where(np.isnan(b) & ~np.isnan(a), double.astype(b.dtype), b)
            same = np.allclose(a, b, rtol=0, atol=allowance(want_dtype, b, double), equal_nan=True)
        else:
            same = np.array_equal(a, b)
        assert same, f"result {index} differs: {a.ravel()[:4]}, expected {b.ravel()[:4]}"


def check(lib, op, options):
    """Return how many samples were compared; raise at the first that differs."""
    dtype = getattr(torch, options.dtype)
    needs_grad = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu") and op.name != "zero_"
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=needs_grad))
    random.Random(options.seed).shuffle(samples)
    compared = 0
    for sample in samples:
        if any(sample.kwargs.get(key) for key in ("dropout_p", "sparse", "sparse_grad")):
            continue
        try:
            want = evaluate(torch, op, sample, options.strided)
        except Exception:
            continue  # PyTorch itself refuses the sample through its public name.
        try:
            exact = evaluate(torch, op, sample.transform(widen), options.strided)
        except Exception:
            exact = want
        try:
            compare(
                evaluate(lib, op, sample, options.strided), want, exact if len(exact) == len(want) else want
            )
        except NotImplementedError:
            raise
        except Exception as error:
            raise AssertionError(f"{type(error).__name__}: {error} <- {sample.summary()}") from error
        compared += 1
        if compared == options.samples:
            break
    return compared


@dataclasses.dataclass
class Score:
    passed: int = 0
    left_out: int = 0
    failures: list = dataclasses.field(default_factory=list)
    missing: list = dataclasses.field(default_factory=list)


def score(lib, options):
    """Check the entries that take the dtype and whose names match."""
    result = Score()
    for op in op_db:
        name = f"{op.name}/{op.variant_test_name}".rstrip("/")
        if getattr(torch, options.dtype) not in op.supported_dtypes("cpu") or not re.search(options.k, name):
            continue
        if LEFT_OUT.search(op.name):
            result.left_out += 1
            continue
        try:
            resolve(lib, op.name)
        except AttributeError:
            if check(torch, op, options):
                result.missing.append(name)
            else:
                result.left_out += 1
            continue
        try:
            compared = check(lib, op, options) > 0
            result.passed += compared
            result.left_out += not compared
        except NotImplementedError:
            result.missing.append(f"{name}(partly)")
        except AssertionError as error:
            result.failures.append(name)
            print(f"FAIL {name}:", " ".join(str(error).split())[:300], flush=True)
    return result


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", default="", help="regular expression on entry names")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, default=6, help="samples per entry; 0 for all")
    parser.add_argument("--seed", type=int, default=0, help="chooses the samples")
    parser.add_argument("--strided", action="store_true", help="pass non-contiguous inputs")
    parser.add_argument(
        "--need", type=float, default=0, help="exit 1 below this percentage, as on any failure"
    )
    parser.add_argument("--subject", default="braze", help="module under test")
    return parser.parse_args(arguments)


def main():
    options = parse()
    warnings.simplefilter("ignore")
    found = score(importlib.import_module(options.subject), options)
    total = found.passed + len(found.failures) + len(found.missing)
    percent = 100 * found.passed / max(total, 1)
    print("missing:", " ".join(found.missing) or "none")
    print(
        f"OpInfo {options.dtype}: {found.passed}/{total} ({percent:.1f}%), {len(found.failures)} fail, "
        f"{len(found.missing)} missing; {found.left_out} more left out"
    )
    return percent < options.need or bool(found.failures)


if __name__ == "__main__":
    sys.exit(main())

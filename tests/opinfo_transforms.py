"""Check `vmap` against a loop, and `jvp` against PyTorch's, on the samples of PyTorch's OpInfo.

    python -m tests.opinfo_transforms vmap
    python -m tests.opinfo_transforms jvp -k 'conv|pool' --dtype complex64

An entry counts if PyTorch's transform takes one of its samples. Under `vmap` the results and the gradients
from outside it are compared, with all tensors mapped and with just one. A fall back to a loop is a failure.
"""

import argparse
import itertools
import random
import re
import sys
import warnings

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db

import braze
from tests.opinfo import (
    ANY_OF_TIES,
    LEFT_OUT,
    compare,
    convert,
    determined,
    dtype_name,
    flatten,
    resolve,
    to_numpy,
    widen,
)

SAMPLES_IN_BATCH = 3


def function_of(lib, op, sample):
    """Return the sample's tensors, and its op as a function of those."""
    arguments = ((sample.input, *sample.args), sample.kwargs)
    leaves, structure = torch.utils._pytree.tree_flatten(arguments)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        own = [
            leaf if place in places else convert(leaf, lib, [], False) for place, leaf in enumerate(leaves)
        ]
        for place, tensor in zip(places, tensors):
            own[place] = tensor
        args, kwargs = torch.utils._pytree.tree_unflatten(own, structure)
        outputs = flatten(resolve(lib, op.name)(*args, **kwargs))
        # Within one library, ties fall alike.
        outputs = outputs if op.name in ANY_OF_TIES else determined(op.name, sample, outputs)
        return [x for x in outputs if isinstance(x, lib.Tensor)]

    return [leaves[place] for place in places], function


def described(tensors):
    return [(dtype_name(x.dtype), to_numpy(x)) for x in tensors]


def like(lib, tensor, state):
    values = state.uniform(0.5, 1.5, (*tensor.shape, 2)) @ [1, 1j if tensor.dtype.is_complex else 0]
    return lib.tensor(np.asarray(values), dtype=tensor.dtype)


def pushed(lib, op, sample):
    given, function = function_of(lib, op, sample)
    tensors, state = [convert(x.detach(), lib, [], False) for x in given], np.random.RandomState(0)
    moving = [place for place, x in enumerate(given) if x.requires_grad]

    def of_moving(*own):
        chosen = dict(zip(moving, own))
        outputs = function(*(chosen.get(place, x).clone() for place, x in enumerate(tensors)))
        return [x for x in outputs if x.dtype.is_floating_point or x.dtype.is_complex]

    primals = tuple(tensors[place] for place in moving)
    tangents = [like(lib, x, state) for x in primals]
    # PyTorch's formulas hold only for tangents that have the structure of the matrix.
    if op.name in ("linalg.eigh", "linalg.eigvalsh"):
        tangents[0] = tangents[0] + tangents[0].mH
    if op.name == "triangular_solve":
        tangents[1] = tangents[1].triu()
    return described(flatten(lib.func.jvp(of_moving, primals, tuple(tangents))))


def check_jvp(op, sample, rng):
    if not op.supports_forward_ad:
        return False
    if op.name in ANY_OF_TIES and len(sample.input.unique()) < sample.input.numel():
        return False
    try:
        want = pushed(torch, op, sample)
    except Exception:
        return False
    try:
        exact = pushed(torch, op, sample.transform(widen))
    except Exception:
        exact = want
    compare(pushed(braze, op, sample), want, exact)
    return True


def varied(tensor):
    """Return a batch, along the last dimension, of samples that differ and that most ops still accept."""
    x = tensor.detach()
    other = (
        [x * 0.9, x * 0.8] if x.is_floating_point() or x.is_complex() else [x.flip(list(range(x.ndim))), x]
    )
    return torch.stack([x, *other], -1).requires_grad_(tensor.requires_grad)


def mapped(lib, op, sample, dims, looping):
    given, function = function_of(lib, op, sample)
    leaves, state = [], np.random.RandomState(0)
    tensors = [convert(x if dim is None else varied(x), lib, leaves, False) for x, dim in zip(given, dims)]
    tensors = [x.clone() for x in tensors]
    if looping:
        rows = [
            [x if dim is None else x[..., i] for x, dim in zip(tensors, dims)]
            for i in range(SAMPLES_IN_BATCH)
        ]
        outputs = [lib.stack(own) for own in zip(*(function(*(x.clone() for x in row)) for row in rows))]
    else:
        outputs = lib.vmap(function, dims)(*tensors)
    if roots := [x for x in outputs if x.requires_grad]:
        seeds = [like(lib, x, state) for x in roots]
        outputs = [*outputs, *lib.autograd.grad(roots, leaves, seeds, materialize_grads=True)]
    return described(outputs)


def check_vmap(op, sample, rng):
    count, compared = len(function_of(torch, op, sample)[0]), False
    alone = rng.randrange(max(count, 1))
    for dims in dict.fromkeys(
        [(-1,) * count, tuple(-1 if place == alone else None for place in range(count))]
    ):
        try:
            mapped(torch, op, sample, dims, False)
            exact = mapped(torch, op, sample.transform(widen), dims, True)
        except Exception:
            continue
        want = mapped(braze, op, sample, dims, True)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "vmap")
            compare(mapped(braze, op, sample, dims, False), want, exact if len(exact) == len(want) else want)
        compared = True
    return compared


def run(transform, pattern="", dtype=torch.float32, samples=3, seed=0):
    """Return how many entries passed, and a line for each that did not."""
    check, passed, failures = {"vmap": check_vmap, "jvp": check_jvp}[transform], 0, []
    for op in op_db:
        name, rng = f"{op.name}/{op.variant_test_name}".rstrip("/"), random.Random(seed)
        if (
            dtype not in op.supported_dtypes("cpu")
            or LEFT_OUT.search(op.name)
            or not re.search(pattern, name)
        ):
            continue
        needs_grad = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        given = list(op.sample_inputs("cpu", dtype, requires_grad=needs_grad))
        rng.shuffle(given)
        given = [x for x in given if not any(map(x.kwargs.get, ("dropout_p", "sparse", "sparse_grad")))]
        current = []
        try:
            checked = (x for x in given[: 8 * samples] if current.append(x) or check(op, x, rng))
            passed += bool(list(itertools.islice(checked, samples)))
        except Exception as error:
            text = " ".join(f"{type(error).__name__}: {error} <- {current[-1].summary()}".split())
            failures.append(f"FAIL {name}: {text[:330]}")
            print(failures[-1], flush=True)
    return passed, failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("transform", choices=["vmap", "jvp"])
    parser.add_argument("-k", default="", help="regular expression on entry names")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, default=3, help="samples per entry")
    parser.add_argument("--seed", type=int, default=0, help="chooses the samples")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    dtype = getattr(torch, options.dtype)
    passed, failures = run(options.transform, options.k, dtype, options.samples, options.seed)
    print(f"OpInfo {options.transform} {options.dtype}: {passed}/{passed + len(failures)} pass")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())

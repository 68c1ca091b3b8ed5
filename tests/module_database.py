"""Check braze against the samples of PyTorch's own database of modules.

    python -m tests.module_database                  # the score, and a line per failing entry
    python -m tests.module_database -k 'Conv|Pool'   # entries whose name matches
    python -m tests.module_database --dtype float64 --samples 0

Needs torch and expecttest beside braze. Both libraries build each sample's module from one seed and run it,
in training and in evaluation. An entry passes when the initial state, the outputs, the gradients of inputs
and parameters, and the buffers afterwards all match, and each error input raises PyTorch's type of error.
"""

import argparse
import random
import re
import sys
import warnings

import numpy as np
import torch
from torch.testing._internal.common_modules import ModuleErrorEnum, module_db

import braze
from tests import opinfo


def convert(value, lib, leaves):
    """Rebuild an argument in `lib`, collecting the tensors that need gradients."""
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return lib.nn.utils.rnn.PackedSequence(*convert(tuple(value), lib, leaves))
    if isinstance(value, dict):
        return {key: convert(item, lib, leaves) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(convert(item, lib, leaves) for item in value)
    if isinstance(value, torch.nn.TransformerEncoderLayer):
        attention, has_bias = value.self_attn, value.linear1.bias is not None
        layer = lib.nn.TransformerEncoderLayer(
            attention.embed_dim, attention.num_heads, value.linear1.out_features, value.dropout.p,
            convert(value.activation, lib, []), value.norm1.eps, attention.batch_first, value.norm_first,
            has_bias,
        )  # fmt: skip
        layer.load_state_dict(convert(value.state_dict(), lib, []))
        return layer
    if callable(value) and getattr(torch.nn.functional, getattr(value, "__name__", ""), None) is value:
        return getattr(lib.nn.functional, value.__name__)
    return opinfo.convert(value, lib, leaves, False)


def called(function, given, lib, leaves, change=lambda value: value):
    args, kwargs = convert(torch.utils._pytree.tree_map(change, (given.args, given.kwargs)), lib, leaves)
    return function(*args, **kwargs)


def as_arrays(tensors):
    return [(opinfo.dtype_name(x.dtype), opinfo.to_numpy(x)) for x in tensors if x is not None]


def evaluate(lib, info, sample, training, dtype, state=None, change=lambda value: value):
    """Return the first state, and then the outputs, gradients and buffers of a module that takes `state`."""
    lib.manual_seed(0)
    module = called(getattr(lib.nn, info.module_cls.__name__), sample.constructor_input, lib, [])
    module.train(training)
    module.to(getattr(lib, opinfo.dtype_name(dtype)))
    if isinstance(module, lib.nn.modules.lazy.LazyModuleMixin):
        called(module, sample.forward_input, lib, [])
    first = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    module.load_state_dict(convert(state or first, lib, []))
    module.to(getattr(lib, opinfo.dtype_name(change(dtype))))
    lib.manual_seed(1)
    leaves = []
    outputs = opinfo.flatten(called(module, sample.forward_input, lib, leaves, change))
    leaves += [parameter for parameter in module.parameters() if parameter.requires_grad]
    roots = [output for output in outputs if getattr(output, "requires_grad", False)]
    if roots:
        draws = np.random.RandomState(0)
        seeds = [lib.tensor(draws.uniform(0.5, 1.5, tuple(root.shape)), dtype=root.dtype) for root in roots]
        lib.autograd.backward(roots, seeds)
        outputs += [lib.zeros_like(leaf) if leaf.grad is None else leaf.grad.to_dense() for leaf in leaves]
    return first, as_arrays([*outputs, *module.buffers()])


def check_sample(info, sample, training, dtype):
    state, want = evaluate(torch, info, sample, training, dtype)
    try:
        exact = evaluate(torch, info, sample, training, dtype, state, opinfo.widen)[1]
    except RuntimeError:
        exact = want
    first, got = evaluate(braze, info, sample, training, dtype, state)
    assert list(first) == list(state), f"the state has {list(first)}, expected {list(state)}"
    opinfo.compare(as_arrays(first.values()), *[as_arrays(state.values())] * 2)
    opinfo.compare(got, want, exact)


def error_of(lib, info, case):
    sample = case.module_error_input
    try:
        module = called(getattr(lib.nn, info.module_cls.__name__), sample.constructor_input, lib, [])
        if case.error_on is ModuleErrorEnum.FORWARD_ERROR:
            called(module, sample.forward_input, lib, [])
    except Exception as error:
        return error
    return None


def check(info, options):
    """Yield None for each sample or error input that agrees, and a complaint for each that does not."""
    dtype = getattr(torch, options.dtype)
    for training in (True, False):
        settings = {"device": "cpu", "dtype": dtype, "requires_grad": True, "training": training}
        torch.manual_seed(options.seed)
        samples = [sample for sample in info.module_inputs_func(info, **settings) if sample.forward_input]
        random.Random(options.seed + training).shuffle(samples)
        for sample in samples[: options.samples or None]:
            try:
                yield check_sample(info, sample, training, dtype)
            except Exception as error:
                yield f"{sample.desc} (training={training}): {type(error).__name__}: {error}"
    for case in info.module_error_inputs_func(info, **settings) if info.module_error_inputs_func else ():
        error = error_of(braze, info, case)
        right = isinstance(error, case.error_type)
        yield None if right else f"{error!r}, expected {case.error_type.__name__}: {case.error_regex}"


def score(title, entries, check, description, arguments=None):
    """Run the command line of a database, whose `entries` have a name, a presence and an info."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", default="", help="regular expression on entry names")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, default=0, help="samples per entry and mode; 0 for all")
    parser.add_argument("--seed", type=int, default=0, help="chooses the samples and their values")
    options = parser.parse_args(arguments)
    passed, wrong, cases, missing = 0, 0, 0, []
    for name, present, info in entries:
        if not re.search(options.k, name):
            continue
        if not present:
            missing.append(name)
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = list(check(info, options))
        complaints = list(dict.fromkeys(filter(None, results)))
        for complaint in complaints[:8]:
            print(f"FAIL {name}:", " ".join(complaint.split())[:300], flush=True)
        passed, wrong, cases = passed + (not complaints), wrong + bool(complaints), cases + len(results)
    print("missing:", " ".join(missing) or "none")
    total = passed + wrong + len(missing)
    print(f"{title} {options.dtype}: {passed}/{total} in {cases} cases, {wrong} fail, {len(missing)} missing")
    return wrong > 0 or not cases


def main(arguments=None):
    entries = [(name := info.module_cls.__name__, hasattr(braze.nn, name), info) for info in module_db]
    return score("Modules", entries, check, __doc__, arguments)


if __name__ == "__main__":
    sys.exit(main())

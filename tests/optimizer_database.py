"""Check braze against the configurations of PyTorch's own database of optimizers.

    python -m tests.optimizer_database               # the score, and a line per failing entry
    python -m tests.optimizer_database -k Adam --dtype complex64

Needs torch and expecttest beside braze. Each configuration takes several steps in both libraries, in each of
its implementations, under each listed schedule, and with sparse gradients where it takes those. An entry
passes when parameters, state and groups match, and each error input raises or warns as in PyTorch.
"""

import contextlib
import copy
import random
import sys
import types
import warnings

import numpy as np
import torch
from torch.testing._internal import common_optimizers as database

import braze
from tests import module_database, opinfo

STEPS = 6
SHAPES = [(4, 3), (2, 5), (3,), (2, 3, 2), ()]


def convert(value, lib):
    """Rebuild an argument in `lib`, with its gradients. A tensor that recurs stays one tensor."""

    def tensor(old):
        if id(old) not in made:
            new = opinfo.convert(old.to_dense(), lib, [], False)
            new = made[id(old)] = new.to_sparse() if old.is_sparse else new
            if old.is_leaf and old.grad is not None:
                new.grad = tensor(old.grad)
        return made[id(old)]

    def rebuilt(value):
        if isinstance(value, dict):
            return {key: rebuilt(item) for key, item in value.items()}
        if type(value) in (list, tuple, set):
            return type(value)(map(rebuilt, value))
        return tensor(value) if isinstance(value, torch.Tensor) else value

    made = {}
    return rebuilt(value)


def in_library(schedule, lib):
    """Return one of the database's functions, with `lib`'s schedulers under the names that it uses."""
    names = vars(database) | vars(lib.optim.lr_scheduler)
    return types.FunctionType(schedule.__code__, names, closure=schedule.__closure__)


def evaluate(lib, info, kwargs, schedules, sparse, dtype, seed):
    """Return the names of the state, and the values of the parameters, the state and the learning rates."""
    draws, dtype = np.random.RandomState(seed), getattr(lib, dtype)

    def drawn(shape):
        real, imaginary = draws.normal(size=(2, *shape)).astype("float32")
        return lib.tensor(real + 1j * imaginary if dtype.is_complex else real, dtype=dtype)

    def closure():
        optimizer.zero_grad()
        loss = sum((x - target).abs().pow(2.5).sum() for x, target in zip(parameters, targets))
        for x, gradient in zip(parameters, lib.autograd.grad(loss, parameters, create_graph=unrolled)):
            x.grad = gradient
        for x in parameters if sparse else ():
            rows = lib.tensor(draws.randint(len(x), size=(1, 3)))  # Some repeat, and some are left out.
            x.grad = lib.sparse_coo_tensor(rows, x.grad[rows[0]], x.shape)
        return loss

    shapes = SHAPES[: 2 if info.optim_cls.__name__ == "Muon" else 4 if sparse else None]
    starts, targets = [drawn(shape).requires_grad_() for shape in shapes], list(map(drawn, shapes))
    unrolled = bool(kwargs.get("differentiable"))
    parameters = [x.clone() for x in starts] if unrolled else starts
    groups = [{"params": parameters[:1]}, {"params": parameters[1:]}]
    kind = getattr(lib.optim, info.optim_cls.__name__)
    optimizer = kind(groups if info.supports_param_groups else parameters, **convert(kwargs, lib))
    schedulers = [in_library(schedule, lib)(optimizer) for schedule in schedules]
    # Once L-BFGS has converged, which takes it a step or two, rounding decides what it does.
    for step in range(1 if info.step_requires_closure else 2 if unrolled else STEPS):
        # PyTorch's differentiable steps overwrite what earlier ones saved, unless it is copied.
        copying = torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x)
        with copying if unrolled else contextlib.nullcontext():
            loss = optimizer.step(closure)
        for scheduler in schedulers:
            on_plateau = isinstance(scheduler, lib.optim.lr_scheduler.ReduceLROnPlateau)
            scheduler.step(*[loss.item()] * on_plateau)
        if step == 2:
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    saved = optimizer.state_dict()
    names = [sorted(part) for part in (*saved["state"].values(), *saved["param_groups"])]
    state = [state[name] for state in saved["state"].values() for name in sorted(state)]
    values = [*parameters, *([] if info.step_requires_closure else state)]
    if unrolled:
        values += lib.autograd.grad(sum(x.abs().sum() for x in parameters), starts)
    values += [lib.tensor(float(group["lr"])) for group in optimizer.param_groups]
    values = [(x if isinstance(x, lib.Tensor) else lib.tensor(x)).to_dense() for x in values if x is not None]
    return names, module_database.as_arrays(lib.view_as_real(x) if x.is_complex() else x for x in values)


def outcome(lib, info, case):
    """Return the error or the warning of an error input."""
    given = case.optimizer_error_input
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            params, kwargs = convert((given.params, given.kwargs), lib)
            optimizer = getattr(lib.optim, info.optim_cls.__name__)(params, **kwargs)
            if case.error_on is database.OptimizerErrorEnum.STEP_ERROR:
                optimizer.step()
        except Exception as error:
            return error
    return caught[0].message if caught else None


def cases(info, dtype):
    """Yield the options, the schedules and whether the gradients are sparse."""
    sparse = info.only_supports_sparse_grads
    for given in database._get_optim_inputs_including_global_cliquey_kwargs("cpu", dtype, info):
        if not (dtype.is_complex and given.kwargs.get("fused")):
            yield given.kwargs, (), sparse
    for schedules in info.scheduler_inputs:
        yield {}, schedules, sparse
    if info.supports_sparse and not dtype.is_complex:
        kwargs, schedules = info.metadata_for_sparse
        yield kwargs, schedules, True
        for given in info.optim_inputs_func("cpu"):
            yield given.kwargs | {"weight_decay": 0}, (), True


def check(info, options):
    dtype = getattr(torch, options.dtype)
    wide = "complex128" if dtype.is_complex else "float64"
    chosen = list(cases(info, dtype)) if info.supports_complex or not dtype.is_complex else []
    random.Random(options.seed).shuffle(chosen)
    for kwargs, schedules, sparse in chosen[: options.samples or None]:
        case = info, kwargs, schedules, sparse
        names, want = evaluate(torch, *case, options.dtype, options.seed)
        exact = evaluate(torch, *case, wide, options.seed)[1]
        try:
            own_names, got = evaluate(braze, *case, options.dtype, options.seed)
            assert own_names == names, f"the state dict has {own_names}, expected {names}"
            yield opinfo.compare(got, want, exact)
        except Exception as error:
            yield f"{kwargs}{', sparse' * sparse}: {type(error).__name__}: {error}"
    for case in info.optim_error_inputs_func(device="cpu", dtype=torch.float32):
        error = outcome(braze, info, case)
        right = isinstance(error, case.error_type)
        yield None if right else f"{error!r}, expected {case.error_type.__name__}: {case.error_regex}"


def main(arguments=None):
    entries = [
        (name := info.optim_cls.__name__, hasattr(braze.optim, name), info) for info in database.optim_db
    ]
    return module_database.score("Optimizers", entries, check, __doc__, arguments)


if __name__ == "__main__":
    sys.exit(main())

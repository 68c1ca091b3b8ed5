import copy
import pickle

import pytest
import torch

import braze
from tests.scenarios import assert_same, leaf, on_both, plain, raised

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1, "betas": (0.5, 0.6), "maximize": True}),
    ("AdamW", {"weight_decay": 0.3, "eps": 0.1}),
    ("Adamax", {"weight_decay": 0.1, "betas": (0.5, 0.6)}),
    ("RAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "betas": (0.5, 0.9)}),
    ("RMSprop", {}),
    ("RMSprop", {"centered": True, "momentum": 0.5, "weight_decay": 0.1, "alpha": 0.8}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("Adadelta", {"rho": 0.8, "weight_decay": 0.1}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "momentum_decay": 0.1}),
    ("ASGD", {"lambd": 0.1, "t0": 2, "weight_decay": 0.1}),
    ("Rprop", {"etas": (0.4, 2.5), "step_sizes": (0.03, 0.6)}),
]


def problem(lib, name, options):
    parameters = [leaf(lib, 3, seed=1), leaf(lib, 3, seed=2)]
    groups = [{"params": parameters[0]}, {"params": parameters[1:], "lr": 0.02}]
    return parameters, getattr(lib.optim, name)(groups, lr=0.05, **options)


def train(parameters, optimizer, steps):
    for step in range(steps):
        optimizer.zero_grad()
        # The second parameter sits out some steps, so the two counts differ.
        for parameter in parameters[: 1 if step == 1 else 2]:
            (parameter * parameter).sum().backward()
        optimizer.step()


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
@on_both
def test_updates_and_state_dict(lib, name, options):
    parameters, optimizer = problem(lib, name, options)
    yield optimizer.state_dict()
    train(parameters, optimizer, 8)
    yield parameters, [p.grad for p in parameters], optimizer.state_dict(), repr(optimizer)
    yield [state["step"].item() for state in optimizer.state.values() if "step" in state]


def converted(item, lib):
    if isinstance(item, dict):
        return {key: converted(value, lib) for key, value in item.items()}
    return lib.tensor(item.tolist()) if hasattr(item, "tolist") else item


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
@pytest.mark.parametrize(("source", "target"), [(torch, braze), (braze, torch)])
def test_resumes_from_the_other_library(name, options, source, target):
    parameters, optimizer = problem(source, name, options)
    train(parameters, optimizer, 3)
    twins = [target.tensor(p.tolist(), requires_grad=True) for p in parameters]
    twin = getattr(target.optim, name)([{"params": [p]} for p in twins], lr=1.0)
    twin.load_state_dict(converted(optimizer.state_dict(), target))
    train(parameters, optimizer, 3)
    train(twins, twin, 3)
    assert_same(plain(twins), plain(parameters), name)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@on_both
def test_copies_are_independent(lib, clone):
    original = problem(lib, "Adam", {})
    train(*original, 2)
    twin = clone(original)
    train(*twin, 2)
    yield original[0], twin[0], original[1].state_dict(), twin[1].state_dict()


@pytest.mark.parametrize("line_search", [None, "strong_wolfe"])
@on_both
def test_lbfgs_on_the_rosenbrock_function(lib, line_search):
    x, y = (lib.tensor(value, dtype=lib.float64, requires_grad=True) for value in (-1.2, [1.0]))
    lr = 1 if line_search else 0.3
    optimizer = lib.optim.LBFGS([x, y], lr, max_iter=6, history_size=3, line_search_fn=line_search)
    losses = []

    def closure():
        optimizer.zero_grad()
        loss = ((1 - x) ** 2 + 100 * (y - x**2) ** 2).sum()
        loss.backward()
        losses.append(loss.item())
        return loss

    for _ in range(8):
        yield optimizer.step(closure), x, y, losses
    yield [optimizer.state[x][count] for count in ("n_iter", "func_evals")]


@pytest.mark.usefixtures("fused")
def test_lbfgs_builds_no_plans_as_its_history_grows():
    x, weights = leaf(braze, 30), braze.arange(1.0, 31) ** 2
    optimizer, built = braze.optim.LBFGS([x]), []

    def closure():
        built.append(braze.debug.counters().plans_built)
        optimizer.zero_grad()
        loss = (weights * x * x).sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert built[5:] == [built[5]] * 15


@on_both
def test_user_subclass_and_hooks(lib):
    class Sign(lib.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.1})

        @lib.no_grad()
        def step(self, scale=1):
            for group in self.param_groups:
                for p in group["params"]:
                    total = self.state[p].setdefault("total", lib.zeros_like(p)).add_(p.grad)
                    p.add_(total.sign(), alpha=-group["lr"] * scale)

    weight, events = leaf(lib, 3), []
    optimizer = Sign([("weight", weight)])
    optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"scale": 2}))
    handle = optimizer.register_step_post_hook(lambda _, args, kwargs: events.append(kwargs))
    optimizer.register_state_dict_post_hook(lambda _, state: state | {"last": 1})
    optimizer.register_state_dict_post_hook(lambda _, state: state | {"last": 2}, prepend=True)
    train([weight], optimizer, 2)
    handle.remove()
    train([weight], optimizer, 1)
    optimizer.zero_grad(set_to_none=False)
    yield weight, weight.grad, events, optimizer.state_dict()


@on_both
def test_updates_reach_views_and_numpy(lib):
    weight = leaf(lib, 3, 2).detach().t().requires_grad_()
    array, row = weight.detach().numpy(), weight.detach()[0]
    train([weight], lib.optim.Adam([weight], lr=lib.tensor(0.1)), 3)
    yield weight, weight.stride(), array, row


@on_both
def test_bad_arguments(lib):
    x, optim = leaf(lib, 3), lib.optim
    for params in (x, [], [1], [x * 2], [{"params": {x}}], [{"params": [x]}, {"params": [x]}]):
        yield raised(optim.SGD, params)
    for options in ({"lr": -1}, {"eps": -1}, {"betas": (1.0, 0.5)}, {"weight_decay": -1}, {"momentum": 1}):
        yield raised(optim.Adam, [x], **options)
    yield raised(optim.SGD, [x], nesterov=True), raised(optim.Adadelta, [x], rho=2)
    yield raised(optim.SGD([x]).load_state_dict, optim.SGD([x, leaf(lib, 3)]).state_dict())


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_a_schedule_builds_no_plans(name, options):
    weight = leaf(braze, 3)
    optimizer = getattr(braze.optim, name)([weight], lr=0.05, **options)
    scheduler = braze.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    built = []
    for _ in range(10):
        train([weight], optimizer, 1)
        scheduler.step()
        built.append(braze.debug.counters().plans_built)
    assert built[2] == built[-1]


def test_a_step_leaves_nothing_pending():
    class Decay(braze.optim.Optimizer):
        def step(self):
            self.param_groups[0]["params"][0].data.mul_(0.5)

    weight = leaf(braze, 3)
    Decay([weight], {}).step()
    assert weight._cell.node.buffer is not None


SCHEDULES = {
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "multi_step": lambda s, o: s.MultiStepLR(o, [0, 2, 5, 5]),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "constant": lambda s, o: s.ConstantLR(o),
    "linear": lambda s, o: s.LinearLR(o, 0.2, 0.9, 4),
    "polynomial": lambda s, o: s.PolynomialLR(o, 7, 2),
    "lambda": lambda s, o: s.LambdaLR(o, [lambda n: 1 / (n + 1), lambda n: n]),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda n: 0.9),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 4, 0.001),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2),
    "one_cycle": lambda s, o: s.OneCycleLR(o, [1, 2], 14),
    "three_phase": lambda s, o: s.OneCycleLR(o, 1, None, 2, 7, anneal_strategy="linear", three_phase=True),
    "cyclic": lambda s, o: s.CyclicLR(o, 0.1, 1, 2, 3, "triangular2"),
    "cyclic_exponential": lambda s, o: s.CyclicLR(o, 0.1, 1, 2, mode="exp_range", gamma=0.9),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o), s.ExponentialLR(o, 0.9)]),
    "sequential": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o), s.ConstantLR(o), s.CosineAnnealingLR(o, 6)], [3, 5]
    ),
    "restarts_first": lambda s, o: s.SequentialLR(
        o, [s.CosineAnnealingWarmRestarts(o, 4), s.StepLR(o, 2)], [3]
    ),
    "cyclic_second": lambda s, o: s.SequentialLR(o, [s.LinearLR(o), s.CyclicLR(o, 0.1, 1, 2)], [3]),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=1, min_lr=0.008),
}


@pytest.mark.parametrize("kind", SCHEDULES)
@on_both(rtol=1e-12, atol=1e-15)
def test_schedules_and_resuming_them(lib, kind):
    saved = None
    for _ in range(2):
        optimizer = problem(lib, "Adam", {})[1]
        scheduler = SCHEDULES[kind](lib.optim.lr_scheduler, optimizer)
        if saved:
            optimizer.load_state_dict(saved[0])
            scheduler.load_state_dict(saved[1])
        for epoch in range(6):
            yield scheduler.get_last_lr(), optimizer.state_dict()["param_groups"]
            optimizer.step()
            scheduler.step(*[abs(epoch - 1)] * (kind == "plateau"))
        saved = optimizer.state_dict(), scheduler.state_dict()


@on_both(rtol=1e-12, atol=1e-15)
def test_schedules_resume_from_last_epoch(lib):
    for name, *arguments in (
        ("StepLR", 5), ("MultiStepLR", [5, 7]), ("ConstantLR", 0.5, 5), ("ExponentialLR", 0.9),
        ("LinearLR", 0.2, 1, 8), ("CosineAnnealingWarmRestarts", 2, 2), ("CyclicLR", 0.1, 2, 3),
    ):  # fmt: skip
        optimizer = lib.optim.SGD([{"params": leaf(lib, 3), "initial_lr": 1.0}], 0.5)
        scheduler = getattr(lib.optim.lr_scheduler, name)(optimizer, *arguments, last_epoch=4)
        for _ in range(6):
            yield name, scheduler.get_last_lr()
            scheduler.step()


@on_both
def test_cyclic_schedule_saves_its_scale_object(lib):
    class Scale:
        def __init__(self, height):
            self.height = height

        def __call__(self, cycle):
            return self.height

    saved, resumed = (
        lib.optim.lr_scheduler.CyclicLR(problem(lib, "Adam", {})[1], 0.1, 1, 2, scale_fn=Scale(height))
        for height in (0.5, 1)
    )
    resumed.load_state_dict(saved.state_dict())
    resumed.step()
    yield resumed.get_last_lr()


@on_both
def test_adamw_stays_decoupled_after_loading_adam(lib):
    parameters, optimizer = problem(lib, "AdamW", {})
    optimizer.load_state_dict(problem(lib, "Adam", {"weight_decay": 0.5})[1].state_dict())
    train(parameters, optimizer, 2)
    yield parameters, optimizer.state_dict()


@pytest.mark.parametrize("exponential", [False, True])
@on_both
def test_weight_averaging(lib, exponential):
    swa = lib.optim.swa_utils
    model = lib.nn.Sequential(lib.nn.Linear(3, 2), lib.nn.BatchNorm1d(2))
    options = {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.7), "use_buffers": True} if exponential else {}
    averaged = swa.AveragedModel(model, **options)
    optimizer = lib.optim.SGD(model.parameters(), 0.1)
    scheduler = swa.SWALR(optimizer, 0.01, 3, "linear" if exponential else "cos")
    batches = [lib.randn(4, 3) for _ in range(5)]
    for batch in batches:
        optimizer.zero_grad()
        (model(batch) - batch[:, :2]).square().mean().backward()
        optimizer.step()
        scheduler.step()
        averaged.update_parameters(model)
        yield scheduler.get_last_lr(), averaged.state_dict()
    swa.update_bn(batches, averaged)
    yield averaged.state_dict(), averaged.eval()(batches[0])


@pytest.mark.parametrize("options", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}], ids=str)
@on_both(rtol=1e-4)
def test_muon(lib, options):
    parameters = [leaf(lib, 3, 2), leaf(lib, 2, 3)]
    optimizer = lib.optim.Muon(parameters, 0.05, **options)
    train(parameters, optimizer, 3)
    yield parameters, optimizer.state_dict(), raised(lib.optim.Muon, [leaf(lib, 3)])

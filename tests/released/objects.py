"""The objects in the released files, which any version of braze can build again."""

import braze

OPTIMIZERS = (
    "Adadelta", "Adagrad", "Adam", "Adamax", "AdamW", "ASGD", "LBFGS", "Muon", "NAdam", "RAdam", "RMSprop",
    "Rprop", "SGD",
)  # fmt: skip
SCHEDULES = {
    "step": lambda s, o: s.StepLR(o, 2, 0.5),
    "one_cycle": lambda s, o: s.OneCycleLR(o, 0.5, 20),
    "cyclic": lambda s, o: s.CyclicLR(o, 0.1, 1, 2, mode="exp_range", gamma=0.9),
    "sequential": lambda s, o: s.SequentialLR(o, [s.LinearLR(o), s.CosineAnnealingWarmRestarts(o, 3)], [3]),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o), s.ExponentialLR(o, 0.9)]),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=2),
    "averaging": lambda s, o: braze.optim.swa_utils.SWALR(o, 0.5),
}


def model():
    braze.manual_seed(0)
    layers = braze.nn.Sequential(braze.nn.Linear(3, 3), braze.nn.BatchNorm1d(3), braze.nn.Linear(3, 3))
    layers[2].weight = layers[0].weight
    layers(batch())
    return layers.eval()


def batch():
    return braze.arange(12.0).view(4, 3).sin()


def train(optimizer):
    (weight,) = optimizer.param_groups[0]["params"]

    def closure():
        optimizer.zero_grad()
        loss = (weight * batch()).cosh().sum()
        loss.backward()
        return loss

    for _ in range(2):
        optimizer.step(closure)
    return weight


def optimizer(name):
    options = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}.get(name, {})
    made = getattr(braze.optim, name)([braze.nn.Parameter(batch() + 1)], 0.05, **options)
    train(made)
    return made


def advance(scheduler):
    rates = []
    for _ in range(2):
        scheduler.step(*[1.0] * isinstance(scheduler, braze.optim.lr_scheduler.ReduceLROnPlateau))
        rates += [scheduler.optimizer.param_groups[0]["lr"], *scheduler.optimizer.param_groups[0]["betas"]]
    return rates


def scheduler(name):
    made = SCHEDULES[name](braze.optim.lr_scheduler, optimizer("Adam"))
    advance(made)
    return made


def generator():
    made = braze.Generator().manual_seed(7)
    braze.randn(3, generator=made)
    return made


def others():
    base = braze.arange(6.0).view(2, 3)
    tagged, parameter = braze.ones(2, dtype=braze.bfloat16), braze.nn.Parameter(braze.ones(2))
    tagged.tag = parameter.tag = "kept"
    scaler = braze.amp.GradScaler("cpu", 8.0, growth_interval=5)
    return {
        "tensors": [base, base.T[1:], tagged, parameter, braze.ones(1, requires_grad=True), base.max(0)],
        "constants": [base.shape, braze.half, braze.device("cuda:1"), braze.strided, braze.channels_last],
        "scaler": scaler,
    }


def everything():
    return {
        "state_dict": model().state_dict(),
        "module": model(),
        "optimizers": {name: optimizer(name) for name in OPTIMIZERS},
        "optimizer_states": {name: optimizer(name).state_dict() for name in OPTIMIZERS},
        "schedulers": {name: scheduler(name) for name in SCHEDULES},
        "scheduler_states": {name: scheduler(name).state_dict() for name in SCHEDULES},
        "generator": generator(),
        "others": others(),
    }

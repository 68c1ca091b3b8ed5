"""Programs about what objects hold and share. They run in float64, so that rounding explains no difference.

Every layer maps `a` rows of `b` features to the same. A line that PyTorch refuses is left out.
"""

import random

import numpy as np
import torch

from tests.fuzz import scripts
from tests.fuzz.scripts import Script

TOLERANCE = 1e-7
PLAIN_LAYERS = [
    "nn.Linear(b, b)",
    "nn.Linear(b, b)",
    "nn.Linear(b, b, bias=False)",
    "nn.LayerNorm(b)",
    "nn.BatchNorm1d(b)",
    "nn.PReLU(b)",
    "nn.Conv1d(a, a, 3, padding=1)",
    "nn.Conv1d(a, a, 3, padding='same', padding_mode='reflect')",
]
LAYERS = [
    *PLAIN_LAYERS,
    "nn.Tanh()",
    "nn.GELU()",
    "nn.Dropout(0.25)",
    "nn.GRUCell(b, b)",
    "nn.utils.weight_norm(nn.Linear(b, b))",
    "nn.utils.spectral_norm(nn.Linear(b, b))",
    "nn.utils.parametrizations.weight_norm(nn.Linear(b, b))",
    "nn.TransformerEncoderLayer(b, 2, 4, 0.0, activation='gelu')",
]
OPTIMIZERS = ["SGD({}, 0.05, momentum=0.9)", "Adam({}, 0.01, eps=1e-2)", "RMSprop({}, 0.01, eps=1e-2)"]
COPIES = ["copy.deepcopy({})", "pickled({})", "saved({})", "crossed({})"]
COPIES += ["saved({}, _use_new_zipfile_serialization=False)"]
CUTS = ["h[:, 0].clone()", "h[3].clone()", "h[::16, 1:5] * 2", "h[-1].float()", "h.diagonal().contiguous()"]
SHARED = ["t.from_numpy(array({}))", "t.from_dlpack(array({}))", "make({}).share_memory_()"]


class Judge:
    def __init__(self, run):
        self.expected = run()

    def complaint(self, readings):
        if len(readings) != len(self.expected):
            return f"{len(readings)} readings, not {len(self.expected)}"
        for (line, *facts, got), (_, *wanted_facts, want) in zip(readings, self.expected):
            allowed = TOLERANCE * (1 + np.abs(np.nan_to_num(want)).max(initial=0))
            allowed *= 10 if facts[0] == "float32" else 1
            if facts != wanted_facts or not np.allclose(got, want, 0, allowed, equal_nan=True):
                return f"{line} gave {facts} {got[:6]}, not {wanted_facts} {want[:6]}"
        return None


class Draft:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = lambda *options: self.random.choice(options)
        self.sizes = (self.pick(3, 4), self.pick(4, 6), 1)
        self.lines, self.models, self.losses, self.handles, self.optimizers = [], [], [], [], {}
        self.restart()
        self.emit(f"t.manual_seed({self.seed()})")

    def restart(self):
        self.names = scripts.namespace(torch, self.sizes, [], about_state=True) | {"line": ""}
        for line in self.lines:
            exec(scripts.compiled(line), self.names)

    def emit(self, line):
        try:
            exec(scripts.compiled(line), self.names)
        except Exception:
            self.restart()  # The line may have done half of its work.
            return False
        self.lines.append(line)
        return True

    def define(self, prefix, expression):
        name = f"{prefix}{len(self.lines)}"
        return name if self.emit(f"{name} = {expression}") else None

    def seed(self):
        return self.random.randrange(1000)

    def factor(self):
        return self.pick(0.5, -1.25, 2.0)

    def model(self):
        return self.pick(*self.models)

    def layer(self):
        model = self.model()
        return f"{model}[{self.random.randrange(len(self.names[model]))}]"

    def weight(self):
        """Of a layer that is one operation in PyTorch, so that what its gradient reads is not in doubt."""
        layer = self.layer()
        return f"{layer}._parameters['{self.pick('weight', 'weight', 'bias')}']"


def build(draft):
    layers = [draft.pick(*LAYERS) for _ in range(draft.pick(0, 1, 2))] + [draft.pick(*PLAIN_LAYERS)]
    draft.random.shuffle(layers)
    draft.models.append(draft.define("m", f"nn.Sequential({', '.join(layers)}).double()"))


def forward(draft):
    model, batch = draft.model(), draft.define("x", f"make({draft.seed()}, [a, b], 'float64', grad=True)")
    call = draft.pick(*["{}({})"] * 4, *[f"checkpoint({{}}, {{}}, use_reentrant={x})" for x in (True, False)])
    if loss := draft.define("loss", call.format(model, batch) + ".sin().sum()"):
        draft.losses.append((loss, model, batch))
        if draft.pick(True, False, False):
            draft.emit(f"read({loss})")


def backward(draft):
    if draft.losses:
        loss, model, batch = draft.losses.pop(draft.random.randrange(len(draft.losses)))
        if draft.emit(f"{loss}.backward()") and draft.pick(True, True, False):
            draft.emit(f"read_all([{batch}.grad, *[p.grad for p in {model}.parameters()]])")


def edit_data(draft):
    weight, factor = draft.weight(), draft.factor()
    edit = draft.pick(f".mul_({factor})", ".clamp_(-0.2, 0.2)", "[0] = 0.5", f" = {weight}.data * {factor}")
    draft.emit(f"{weight}.data{edit}")


def edit_between_passes(draft):
    forward(draft)
    edit_data(draft)
    backward(draft)


def add_hook(draft):
    target, factor = draft.pick(draft.layer(), draft.model()), draft.factor()
    if draft.pick(True, False, False, False):
        draft.emit(f"{target}._forward_hooks[{-len(draft.lines)}] = scale_output({factor})")
        return
    hook = draft.pick(
        f"{target}.register_forward_hook(scale_output({factor}), prepend={draft.pick(True, False)})",
        f"{target}.register_forward_pre_hook(shift_input({factor}))",
        f"{target}.register_full_backward_hook(scale_gradients({factor}))",
        f"{draft.weight()}.register_hook(lambda gradient: gradient * {factor})",
    )
    if handle := draft.define("handle", hook):
        draft.handles.append(handle)


def remove_hook(draft):
    if draft.handles and draft.pick(True, True, False):
        draft.emit(f"{draft.pick(*draft.handles)}.remove()")
    else:
        draft.emit(f"{draft.layer()}._forward_hooks.clear()")


def edit_tables(draft):
    weight, model = draft.weight(), draft.model()
    line = draft.pick(
        f"{weight} = nn.Parameter({weight}.detach() * {draft.factor()})",
        f"{model}._modules['0'] = {draft.pick(*LAYERS)}.double()",
        f"{model}._modules['0'] = {draft.layer()}",
        f"layer = {draft.layer()}; layer._parameters = dict(layer._parameters)",
        f"{model}.train({draft.pick(True, False)})",
        f"{weight}.requires_grad_({draft.pick(True, False)})",
    )
    # A checkpoint must compute the same again. PyTorch notices another layer only if its shapes differ.
    checkpointed = any(f"{loss} = checkpoint(" in x for loss, *_ in draft.losses for x in draft.lines)
    if not (checkpointed and "_modules['0'] =" in line):
        draft.emit(line)


def step(draft):
    forward(draft)
    while draft.losses:
        backward(draft)
    model = draft.model()
    if model not in draft.optimizers:
        optimizer = draft.define(
            "optimizer", "t.optim." + draft.pick(*OPTIMIZERS).format(f"{model}.parameters()")
        )
        if optimizer is None:
            return
        draft.optimizers[model] = optimizer
    optimizer = draft.optimizers[model]
    draft.emit(f"{optimizer}.step()")
    draft.emit(
        draft.pick(
            f"{optimizer}.zero_grad({draft.pick(True, False)})",
            f"read_all({optimizer}.state_dict()['state'])",
        )
    )


def duplicate(draft):
    model, how = draft.model(), draft.pick(*COPIES)
    optimizer = draft.optimizers.get(model)
    if optimizer and draft.pick(True, False):
        twin, follower = f"m{len(draft.lines)}", f"optimizer{len(draft.lines)}"
        if draft.emit(f"{twin}, {follower} = " + how.format(f"({model}, {optimizer})")):
            draft.models.append(twin)
            draft.optimizers[twin] = follower
    elif twin := draft.define("m", draft.pick(how, how, how, "copy.copy({})").format(model)):
        draft.models.append(twin)


def reload(draft):
    model, how = draft.model(), draft.pick(*COPIES, "{}")
    owner = draft.pick(model, draft.optimizers.get(model, model))
    if state := draft.define("state", how.format(f"{owner}.state_dict()")):
        draft.pick(edit_data, step)(draft)
        draft.emit(f"{owner}.load_state_dict({state}{draft.pick('', ', assign=True')})")


def keep_slices(draft):
    draft.emit(f"keep_slices({draft.pick(12, 17)}, lambda h: {draft.pick(*CUTS)})")


def share_among_threads(draft):
    table = draft.define("table", draft.pick(*SHARED).format(f"{draft.seed()}, [9, b], 'float64', 'grid'"))
    rows = "t.tensor([k, k + 3, k + 6])"
    work = draft.pick(
        f"({table} * 2 + k).sum().item()",
        f"({table} @ {table}.T).sum().item()",
        f"{table}.add(k).max().item()",
        f"{table}.__setitem__({rows}, {table}[{rows}] + 1)",
        f"{table}.index_add_(0, {rows}, t.ones(3, b).double()).ndim",
        f"{table}[k::3].mul_(2).ndim",
    )
    draft.emit(f"read_all(together(lambda k: [{work} for _ in range(5)]))")
    draft.emit(f"read({table})")


def serve_from_threads(draft):
    model = draft.define("m", f"nn.Sequential({draft.pick(*PLAIN_LAYERS)}).double().eval().share_memory()")
    draft.models.append(model)
    work = f"{model}(make(k, [a, b], 'float64')).sum().item()"
    draft.emit(f"read_all(together(t.no_grad()(lambda k: [{work} for _ in range(3)])))")


RULES = [build, forward, backward, edit_data, edit_between_passes, edit_between_passes, add_hook, add_hook]
RULES += [remove_hook, edit_tables, step, step, duplicate, duplicate, reload, keep_slices]
RULES += [share_among_threads, serve_from_threads]


def program(seed):
    draft = Draft(seed)
    build(draft)
    for _ in range(draft.random.randint(3, 7)):
        draft.pick(*RULES)(draft)
    forward(draft)
    while draft.losses:
        backward(draft)
    for model in draft.models:
        draft.emit(f"read_all({model}.state_dict())")
    draft.names.clear()
    return Script((draft.sizes,), tuple(draft.lines), draft.pick("end", None), about_state=True)

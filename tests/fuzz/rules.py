"""The kinds of statement that programs are made of. A rule may guess: what PyTorch refuses is dropped."""

import torch

from tests.fuzz.drafting import DTYPES, Rejected

RULES = []


def rule(weight):
    def register(function):
        RULES.extend([function] * weight)
        return function

    return register


def table(text):
    return [entry.strip() for line in text.splitlines() for entry in line.split(";") if entry.strip()]


UNARY = table("""
    -{x}; {x}.abs(); {x}.relu(); {x}.relu(); {x}.sign(); {x}.floor(); {x}.ceil(); {x}.round(); {x}.trunc()
    {x}.exp(); {x}.tanh(); {x}.sigmoid(); {x}.sin(); {x}.cos(); {x}.erf(); {x}.expm1(); {x}.atan(); {x}.log()
    {x}.sqrt(); ({x}.abs() + 1).log(); {x}.abs().log1p(); ({x} * {x} + 1).rsqrt(); {x}.reciprocal()
    {x}.square(); {x} ** 3; F.gelu({x}); F.gelu({x}, approximate='tanh'); F.silu({x}); F.leaky_relu({x})
    F.softplus({x}); F.elu({x}); {x}.clamp(-1, 2); {x}.clamp(min=0); ~{x}; {x}.logical_not(); {x}.isnan()
    {x}.clone(); {x}.nan_to_num(0, 9, -9); {x}.tril(); {x}.triu(1); t.zeros_like({x}); t.full_like({x}, 3)
""")
BINARY = table("""
    {x} + {y}; {x} + {y}; {x} - {y}; {y} - {x}; {x} * {y}; {x} * {y}; {x} / {y}; {x} < {y}; {x} >= {y}
    {x} == {y}; {x} != {y}; {x} & {y}; {x} | {y}; {x} ^ {y}; t.where({x} > {y}, {x}, {y})
    t.add({x}, {y}, alpha=2)
""")
OF_TENSORS = table("""
    t.maximum({x}, {y}); t.minimum({x}, {y}); {x}.masked_fill({y} > 0, 2); t.logical_and({x}, {y})
    t.where({y} > 0, {x}, 0); t.addcmul({x}, {y}, {y}); t.lerp({x}, {y}, 0.25)
""")
OF_INTEGERS = table(
    "{x} // {y}; {x} % {y}; t.fmod({x}, {y}); t.div({x}, {y}, rounding_mode='trunc'); {x} << 2; {x} >> 1"
)
NUMBERS = ("0", "1", "2", "3", "-1", "0.5", "-0.0", "1.5", "0.1", "a", "(b / 4)")


@rule(2)
def create(draft):
    if draft.chance(0.8):
        draft.fresh()
    else:
        draft.define(
            draft.pick("t.arange(a)", "t.ones(a, b)", "t.eye(b)", "t.zeros(b, c)", "t.full((c,), 2.5)")
        )


@rule(8)
def unary(draft):
    draft.define(draft.pick(*UNARY).format(x=draft.tensor()))


@rule(10)
def binary(draft):
    x = draft.tensor()
    if draft.chance(0.3):
        draft.define(draft.pick(*BINARY).format(x=x, y=draft.pick(*NUMBERS)))
    elif not draft[x].is_floating_point() and draft.chance(0.3):
        divisor = (
            draft.fresh(f"{x}.shape[1:]", "int64", "positive") if draft.chance(0.5) else draft.pick(3, -2)
        )
        draft.define(draft.pick(*OF_INTEGERS).format(x=x, y=divisor))
    else:
        draft.define(draft.pick(*BINARY, *OF_TENSORS).format(x=x, y=draft.partner(x)))


@rule(2)
def cast(draft):
    x = draft.tensor()
    draft.define(f"{x}.to(t.{draft.pick(*DTYPES, 'float32', 'float32')})", aliasing=x)


FOLDS = table("""
    {x}.sum({dims}, {keep}); {x}.sum({dims}, {keep}); {x}.mean({dims}, {keep}); {x}.amax({dims}, {keep})
    {x}.sum(); {x}.amin({dims}, {keep}); {x}.mean(); {x}.max(); {x}.max({d}, {keep})[0]
    {x}.min({d}, {keep})[1]; {x}.argmax(); {x}.argmax({d}, {keep}); {x}.any({d}); {x}.all()
    {x}.var({dims}, correction=0, keepdim={keep}); {x}.cumsum({d}); {x}.logsumexp({dims}, {keep})
    {x}.softmax({d}); {x}.softmax(-1); {x}.log_softmax({d}); {x}.cummax({d})[0]; {x} - {x}.mean({dims}, True)
    {x}.sort(dim={d}, stable=True)[0]; {x}.norm(dim={d}); ({x}.sign() + 0).prod({d})
""")


@rule(7)
def fold(draft):
    x = draft.tensor(1)
    dims = draft.random.sample(range(draft[x].ndim), min(draft.pick(1, 1, 2, 3), draft[x].ndim))
    form = draft.pick(*FOLDS)
    if "softmax" in form and not draft[x].is_floating_point():
        raise Rejected  # PyTorch refuses these too, unless they are empty.
    draft.define(form.format(x=x, dims=dims, d=draft.dim(x), keep=draft.chance(0.5)))


def _subscript(draft, x):
    parts = ["::2", "1:", ":-1", "1::3", ":", ":", "0", "-1", "a // 2:", ":b", "c // 3:c", "None"]
    chosen = [draft.pick(*parts) for _ in range(draft.random.randint(1, max(draft[x].ndim, 1)))]
    return f"{x}[{'..., ' * draft.chance(0.4)}{', '.join(chosen)}]"


VIEWS = table("""
    {x}.transpose({d}, {e}); {x}.transpose(-1, 0); {x}.permute({order}); {x}.unsqueeze({d}); {x}.squeeze({d})
    {x}.reshape(-1); {x}.reshape({x}.shape[::-1]); {x}.flatten({d}); {x}.unflatten({d}, (2, -1))
    {x}.contiguous(); {x}.reshape(-1, {x}.shape[{d}]); {x}.diagonal(0, {d}, {e}); {x}.chunk(2, {d})[-1]
    {x}.split(3, {d})[0]; {x}.detach(); {x}.movedim({d}, {e})
""")
OVERLAPPING_VIEWS = table(
    "{x}.expand(2, *{x}.shape); {x}[..., None].expand(*{x}.shape, c); {x}.unfold({d}, 3, 2)"
)


@rule(9)
def view(draft):
    x = draft.tensor(1)
    order = draft.random.sample(range(draft[x].ndim), draft[x].ndim)
    form = draft.pick(*VIEWS, *OVERLAPPING_VIEWS) if draft.chance(0.7) else _subscript(draft, x)
    draft.define(form.format(x=x, d=draft.dim(x), e=draft.dim(x), order=order), aliasing=x)
    draft.memories[x].overlaps |= form in OVERLAPPING_VIEWS


MOVES = table("""
    {x}.flip({d}); {x}.roll(a, {d}); {x}.repeat(2, *[1] * ({x}.ndim - 1), 2); F.pad({x}, (1, 2), value=1)
    F.pad({x}, (0, b, 2, -1)); t.cat([{x}, {x} * 2], {d}); t.stack([{x}, -{x}], {d})
    t.cat([{x}[1:], {x}[:1]]); {x}.index_select({d}, indices({seed}, [c], {x}.shape[{d}]))
    {x}[indices({seed}, [2, b], len({x}))]; {x}.gather({d}, indices({seed}, {x}.shape, {x}.shape[{d}]))
    {x}.gather({d}, {x}.argmax({d}, True))
    {x}.scatter_add({d}, indices({seed}, {x}.shape, {x}.shape[{d}]), {x})
    {x}[make({seed}, {x}.shape, 'bool')]
    {x}.index_add({d}, indices({seed}, [{x}.shape[{d}]], {x}.shape[{d}]), {x})
    F.embedding(indices({seed}, [a, 2], len({x})), {x}.flatten(1))
    F.cross_entropy({x}.flatten(1), indices({seed}, [len({x})], {x}[0].numel()))
""")


@rule(5)
def move(draft):
    x = draft.tensor(1)
    if draft.chance(0.15):
        draft.define(f"t.cat([{x}, {draft.partner(x)}.expand_as({x})], {draft.dim(x)})")
    else:
        draft.define(draft.pick(*MOVES).format(x=x, d=draft.dim(x), seed=draft.seed()))


WRITES = table("""
    {x}.add_({y}); {x}.mul_({y}); {x}.sub_({y}); {x}.copy_({y}); {x}.copy_({y}); {x}.masked_fill_({y} > 0, 1)
    {x}.zero_(); {x}.fill_(2); {x}.add_(b); {x}.mul_(0.5); {x}.relu_(); {x}.clamp_(-1, 1); {x}.neg_()
    {x}.tanh_(); {x}[indices({seed}, [2], len({x}), True)] = 3; {x}[{x} > 0] = 0
""")


@rule(7)
def write(draft):
    x = draft.tensor()
    memory = draft.memories[x]
    if memory.overlaps or (memory.shared and (memory.taped or draft.differentiates)):
        raise Rejected
    form, y = draft.pick(*WRITES), None
    if "{y}" in form:
        y = draft.partner(x)
        y += ".clone()" * (draft.memories[y] is memory)  # PyTorch leaves overlapping operands undefined.
    if draft[x].ndim and draft.chance(0.4):
        part = _subscript(draft, x)[len(x) :]
        x, y = x + part, y and f"{y}.expand_as({x}){part}"
    target = draft.used[0]
    untracked = target in draft.leaves or draft.chance(0.1)
    draft.emit("with t.no_grad(): " * untracked + form.format(x=x, y=y, seed=draft.seed()))
    draft.note_tape(target)


@rule(4)
def share(draft):
    choice = (
        draft.pick("export", "import", "write", "write", "read", "drop") if draft.variables("n") else None
    )
    if choice == "export" or (choice is None and draft.chance(0.5)):
        x = draft.tensor()
        draft.define(f"{x}.detach().numpy()", aliasing=x, prefix="n")
        draft.memories[x].shared = True
    elif choice in (None, "import"):
        dtype = draft.dtype.replace("bfloat", "float")
        shape = f"[{draft.size()}, {draft.size()}]"
        n = draft.define(f"array({draft.seed()}, {shape}, {dtype!r}, {draft.kind!r})", prefix="n")
        draft.memories[n].shared = True
        for _ in range(draft.pick(1, 1, 2)):
            draft.define(f"t.from_numpy({n}{draft.pick('', '', '.T', '[1:]', '[:, ::2]')})", aliasing=n)
    else:
        n = draft.existing(prefix="n")
        if choice == "drop":
            draft.forget(n)
        elif choice == "read":
            draft.emit(f"read({n})")
        elif not draft.memories[n].taped and not draft.memories[n].overlaps:
            draft.emit(draft.pick(f"{n}[...] = 1", f"{n}[..., ::2] = 0", f"{n}[...] = np.flip({n}).copy()"))


@rule(4)
def observe(draft):
    x = draft.tensor()
    draft.emit(draft.pick(f"read({x})", f"realize({x})", f"realize({x}, {draft.tensor()})"))


@rule(2)
def backward(draft):
    x = draft.existing(lambda x: x.requires_grad and not x.is_leaf)
    dtype = str(draft[x].dtype).removeprefix("torch.")
    root, seed = (
        (f"{x}.sum()", "") if draft.chance(0.2) else (x, f"make({draft.seed()}, {x}.shape, {dtype!r}), ")
    )
    # PyTorch saves nothing for an empty attention, and so lets a second pass through a graph that was freed.
    retain = draft.chance(0.6) or 0 in draft.sizes
    draft.emit(f"{root}.backward({seed}retain_graph={retain})")


def _ragged(draft):
    if draft.chance(0.04):
        return draft.random.randint(250, 1300)  # Past a cache block.
    return draft.pick("a", "b", "c", draft.random.randint(1, 20), draft.random.randint(1, 140))


@rule(5)
def matmul(draft):
    x = draft.tensor(1) if draft.chance(0.6) else draft.fresh(f"[{_ragged(draft)}, {_ragged(draft)}]")
    if draft[x].dtype is torch.bool:
        raise Rejected  # PyTorch refuses these too, unless they are empty.
    k, n = f"{x}.shape[-1]", _ragged(draft)
    match draft.pick("plain", "plain", "turned", "left", "linear", "linear", "batched", "vector", "square"):
        case "plain":
            draft.define(f"{x} @ {draft.like(x, f'[{k}, {n}]')}")
        case "turned":
            draft.define(f"{x} @ {draft.like(x, f'[{n}, {k}]')}.T")
        case "left":
            draft.define(f"{draft.like(x, f'[{n}, {k}]')} @ {x}.mT")
        case "linear":
            draft.define(f"F.linear({x}, {draft.like(x, f'[{n}, {k}]')}, {draft.like(x, f'[{n}]')})")
        case "batched":
            draft.define(f"{x} @ {draft.like(x, f'[*{x}.shape[:-2], {k}, {n}]')}")
        case "vector":
            draft.define(f"{x} @ {draft.like(x, f'[{k}]')}")
        case "square":
            draft.define(draft.pick(f"{x} @ {x}.mT", f"{x}.mT @ {x}"))


@rule(1)
def reused_weight(draft):
    """A weight that is met again may be kept packed, and must then notice a write."""
    k, n = _ragged(draft), _ragged(draft)
    x = draft.fresh(f"[{draft.pick(1, 3, _ragged(draft))}, {k}]", "float32")
    weight = draft.like(x, f"[{n}, {k}]", grad=False)
    change = draft.pick("{w}.mul_(2)", "{w}[0] = 1", "{w}.data.neg_()", "{w}.numpy()[-1] = 2")
    for _ in range(2):
        draft.emit(f"for _ in range(3): read(F.linear({x}, {weight}))")
        draft.emit(change.format(w=weight))


def _image(draft, rank):
    longest = 6 if rank == 3 else draft.pick(20, 20, 20, 70)
    extents = [draft.pick("b + 2", "c + 3", draft.random.randint(1, longest)) for _ in range(rank)]
    x = draft.floating(draft.pick(1, 2, 3, "a"), draft.pick(1, 2, 3, 4, 6, 8, 16, 17, 32, 67), *extents)
    if rank == 2 and draft.chance(0.15):
        draft.used.append(draft.define(f"{x}.contiguous(memory_format=t.channels_last)", aliasing=x))
        return draft.used[-1]
    return x


def _each(draft, rank, *options):
    return [draft.pick(*options) for _ in range(rank)] if draft.chance(0.4) else [draft.pick(*options)] * rank


@rule(4)
def convolution(draft):
    rank = draft.pick(1, 1, 2, 2, 2, 2, 3)
    x = _image(draft, rank)
    channels = draft[x].shape[1]
    groups = draft.pick(1, 1, *[count for count in (2, 3, channels) if channels % count == 0])
    outputs = draft.pick(1, 2, 3, 8, 16, 19, 40, 70) if groups == 1 else draft.pick(1, 1, 2, 5)
    window = str(_each(draft, rank, 1, 2, 3, 3, 3, 5))[1:-1]
    stride, dilation = _each(draft, rank, 1, 1, 2, 3), _each(draft, rank, 1, 1, 1, 2)
    padding = _each(draft, rank, 0, 1, 1, 2)
    bias = draft.like(x, f"[{outputs * groups}]") if draft.chance(0.6) else None
    if draft.chance(0.15):
        weight = draft.like(x, f"[{x}.shape[1], {outputs}, {window}]")
        options = f"{stride}, {padding}, {[draft.random.randrange(n) for n in stride]}, {groups}, {dilation}"
        result = draft.define(f"F.conv_transpose{rank}d({x}, {weight}, {bias}, {options})")
        draft.emit(f"assert all({result}.shape[2:])")  # Only some of PyTorch's paths refuse these.
    else:
        weight = draft.like(x, f"[{outputs * groups}, {x}.shape[1] // {groups}, {window}]")
        padding = "'same'" if draft.chance(0.1) else padding
        draft.define(f"F.conv{rank}d({x}, {weight}, {bias}, {stride}, {padding}, {dilation}, {groups})")


@rule(2)
def pooling(draft):
    rank = draft.pick(1, 1, 2, 2, 2, 2, 3)
    x = _image(draft, rank)
    # With both, a window may hold only padding, and PyTorch's backward then writes out of bounds.
    padding, dilation = draft.pick((0, 1), (0, 1), (1, 1), (0, 2))
    window = f"{_each(draft, rank, 2, 2, 3)}, {_each(draft, rank, 1, 2, 2, 3)}, {padding}"
    forms = [
        f"F.max_pool{rank}d({x}, 2)",
        f"F.max_pool{rank}d({x}, {window}, {dilation}, ceil_mode={draft.chance(0.3)})",
        f"F.avg_pool{rank}d({x}, {window}, {draft.chance(0.3)}, {draft.chance(0.5)})",
        f"F.max_pool{rank}d({x}, {window}, return_indices=True)[{draft.pick(0, 1)}]",
        f"F.adaptive_max_pool{rank}d({x}, {_each(draft, rank, 1, 2, 3)})",
        f"F.adaptive_avg_pool{rank}d({x}, {_each(draft, rank, 1, 1, 2, 3)})",
    ]
    draft.define(draft.pick(*forms))


@rule(3)
def normalization(draft):
    x = _image(draft, draft.pick(0, 1, 2, 2))
    kind = draft.pick("batch", "batch", "layer", "layer", "group")
    shape = f"{x}.shape[-{draft.pick(1, 1, 2)}:]" if kind == "layer" else f"{x}.shape[1:2]"
    affine = f"{draft.like(x, shape)}, {draft.like(x, shape)}" if draft.chance(0.7) else "None, None"
    if kind == "batch":
        mean, variance = (draft.like(x, shape, kind="positive", grad=False) for _ in range(2))
        draft.define(f"F.batch_norm({x}, {mean}, {variance}, {affine}, {draft.chance(0.8)})")
        # PyTorch's backward reads the statistics without checking their version.
        draft.memories[mean].overlaps = draft.memories[variance].overlaps = True
    elif kind == "layer":
        draft.define(f"F.layer_norm({x}, {shape}, {affine})")
    else:
        # PyTorch's backward crashes on an input with its channels last that needs no gradient.
        draft.define(f"F.group_norm({x}.contiguous(), {draft.pick(1, 2)}, {affine})")


@rule(3)
def attention(draft):
    batch = [draft.pick(1, 2), draft.pick(1, 2, 3)][draft.pick(0, 0, 1) :]
    longest = draft.pick(70, 70, 70, 600)
    rows = draft.pick("a", 1, draft.random.randint(1, min(longest, 200)))
    q = draft.floating(*batch, rows, draft.pick(4, 8, 16, 21, 32, 64, 80, "c"))
    length = draft.pick(f"{q}.shape[-2]", f"{q}.shape[-2]", "b + 1", draft.random.randint(1, longest))
    width = f"{q}.shape[-1]"
    masking = draft.pick("none", "causal", "causal", "bool", "added")
    # Keys that a causal mask hides are skipped, so their values cannot make zero times infinity.
    kinds = (None, "normal" if masking == "causal" and draft.kind == "special" else None)
    if draft[q].ndim == 4 and draft.chance(0.4):
        shape = f"[len({q}), {length}, {q}.shape[1], {width}]"
        k, v = (f"{draft.like(q, shape, kind=kind)}.transpose(1, 2)" for kind in kinds)
    else:
        k, v = (
            draft.like(q, f"[*{q}.shape[:-2], {length}, {own}]", kind=kind)
            for own, kind in zip((width, draft.pick(width, width, 5)), kinds)
        )
    square = f"[{q}.shape[-2], {length}]"
    mask = (
        draft.like(q, square, grad=False) if masking == "added" else f"make({draft.seed()}, {square}, 'bool')"
    )
    if draft.chance(0.5):
        option = {"none": "", "causal": ", is_causal=True"}.get(masking, f", {mask}")
        draft.define(
            f"F.scaled_dot_product_attention({q}, {k}, {v}{option}{', scale=0.3' * draft.chance(0.2)})"
        )
        return
    scores = f"({q} @ {k}.transpose(-2, -1){draft.pick(' * 0.25', f' / {width} ** 0.5', '')})"
    scores = {
        "none": scores,
        "causal": f"{scores}.masked_fill(t.ones({square}).tril() == 0, -inf)",
        "bool": f"{scores}.masked_fill({mask}, -1e4)",
        "added": f"({scores} + {mask})",
    }[masking]
    weights = f"{scores}.softmax(-1)"
    draft.define(f"{draft.define(weights) if draft.chance(0.3) else weights} @ {v}")

"""Layers built from one seed on both libraries must agree in repr, state, outputs and gradients."""

import numpy as np
import pytest
import torch

import braze


def leaves(tree):
    if isinstance(tree, (tuple, list)):
        return [leaf for item in tree for leaf in leaves(item)]
    return [] if tree is None else [tree]


def assert_same(got, want, tolerance=2e-4):
    assert len(got) == len(want)
    for position, (a, b) in enumerate(zip(got, want)):
        assert (str(a.dtype).split(".")[1], tuple(a.shape)) == (str(b.dtype).split(".")[1], tuple(b.shape))
        a, b = (x.detach().double().numpy() for x in (a, b))
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance / 4, err_msg=f"result {position}")


def run(lib, layer_source, call_source):
    state, inputs = np.random.RandomState(0), []

    def x(*shape):
        inputs.append(lib.tensor(state.randn(*shape), dtype=lib.float32, requires_grad=True))
        return inputs[-1]

    names = {
        **vars(lib.nn),
        **vars(lib.nn.utils.rnn),
        "lib": lib,
        "utils": lib.nn.utils,
        "x": x,
        "t": lib.tensor,
        "ids": lambda count, *shape: lib.tensor(state.randint(0, count, shape)),
        "future": lambda size: lib.ones(size, size).triu(1).bool(),
    }
    lib.manual_seed(1)
    names["m"] = layer = eval(layer_source, names)
    before = repr(layer)
    outputs = leaves(eval(call_source if "m(" in call_source else f"m({call_source})", names))
    roots = [output for output in outputs if output.requires_grad]
    lib.autograd.backward(roots, [lib.tensor(state.randn(*root.shape), dtype=root.dtype) for root in roots])
    gradients = [tensor.grad for tensor in [*inputs, *layer.parameters()]]
    described = before, repr(layer), list(layer.state_dict()), [g is None for g in gradients]
    return described, [*outputs, *leaves(gradients), *layer.state_dict().values()]


PACKED = "pack_padded_sequence(x(4, 3, 2), [2, 4, 1], enforce_sorted=False)"
PADDING = "t([[False, False, True], [False, False, False]])"
CASES = [
    ("Linear(4, 3)", "x(2, 5, 4)"),
    ("Bilinear(2, 3, 4)", "x(5, 2), x(5, 3)"),
    ("Sequential(LazyConv2d(3, 2), LazyBatchNorm2d(), Flatten(), LazyLinear(2))", "x(3, 2, 4, 4)"),
    ("Sequential(Linear(5, 5), ReLU(True), Linear(5, 5), LeakyReLU(0.2, True), ELU())", "x(3, 5)"),
    ("Sequential(GELU(), SiLU(), Tanh(), GELU('tanh'), Sigmoid(), Softplus(2), LogSoftmax(1))", "x(3, 5)"),
    (
        "Sequential(Mish(), SELU(), PReLU(4), Hardswish(), Hardtanh(), CELU(0.5), GLU(), Softmax(1))",
        "x(3, 4)",
    ),
    ("Embedding(5, 3, padding_idx=-1)", "ids(5, 4, 6)"),
    ("Embedding(5, 3, max_norm=1.0, scale_grad_by_freq=True)", "ids(5, 7)"),
    ("EmbeddingBag(5, 3)", "ids(5, 6), t([0, 2, 2])"),
    ("EmbeddingBag(5, 3, mode='max', padding_idx=1)", "ids(5, 3, 4)"),
    ("Dropout(0.3)", "x(6, 7)"),
    ("Dropout(0.3)", "x(6, 7).t()"),
    ("Sequential(Dropout2d(), AlphaDropout(0.2))", "x(2, 4, 2, 2)"),
    ("LayerNorm((3, 4))", "x(2, 3, 4)"),
    ("RMSNorm(4)", "x(3, 4)"),
    ("GroupNorm(2, 4)", "x(3, 4, 5)"),
    ("BatchNorm1d(3, momentum=None)", "m(x(4, 3)), m(x(4, 3)), m.eval()(x(4, 3))"),
    ("BatchNorm2d(3, affine=False)", "x(2, 3, 4, 4)"),
    ("InstanceNorm2d(3, affine=True, track_running_stats=True)", "x(2, 3, 4, 4)"),
    ("LocalResponseNorm(2, 0.1)", "x(2, 4, 3)"),
    ("Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2)", "x(2, 4, 11)"),
    ("Conv1d(2, 3, 2, padding=3, padding_mode='circular')", "x(2, 5)"),
    ("Conv2d(2, 3, 3, padding=1)", "x(2, 2, 5, 6)"),
    ("Conv2d(2, 3, 2, stride=2, bias=False)", "x(2, 2, 5, 6)"),
    ("Conv2d(2, 2, (2, 3), padding='same', padding_mode='reflect', groups=2)", "x(1, 2, 5, 6)"),
    ("Conv3d(2, 2, 2, stride=(1, 2, 3))", "x(1, 2, 3, 5, 6)"),
    ("ConvTranspose1d(2, 3, 3, stride=3)", "x(2, 2, 4), output_size=[13]"),
    ("ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2)", "x(2, 4, 3, 3)"),
    ("MaxPool2d(2)", "x(2, 2, 5, 6).round()"),
    ("MaxPool2d(3, 2, 1, return_indices=True, ceil_mode=True)", "x(1, 2, 6, 6).round()"),
    ("MaxUnpool1d(2)", "x(1, 1, 2), t([[[1, 2]]])"),
    ("Sequential(AvgPool2d(3, 2, 1, True, False), AdaptiveAvgPool2d((3, None)))", "x(1, 2, 8, 7)"),
    ("Sequential(LPPool1d(2, 2), AvgPool1d(2, 1), AdaptiveMaxPool1d(3))", "x(2, 2, 12)"),
    ("Sequential(LPPool2d(lib.inf, 2), LPPool2d(-lib.inf, 2, ceil_mode=True))", "x(1, 2, 6, 6)"),
    ("Sequential(Unfold(2, padding=1), Fold((3, 4), 2, padding=1))", "x(1, 2, 3, 4)"),
    ("Sequential(ReplicationPad2d((1, 0, 2, 1)), ZeroPad2d(1), ConstantPad1d(-1, 2.0))", "x(1, 2, 3, 3)"),
    ("Sequential(Upsample(scale_factor=2), Upsample((5, 7), mode='bilinear'))", "x(1, 2, 3, 3)"),
    ("Upsample(scale_factor=1.5, mode='bicubic', align_corners=True)", "x(1, 1, 4, 3)"),
    (
        "Sequential(PixelShuffle(2), ChannelShuffle(2), PixelUnshuffle(2), Unflatten(1, (2, 4)))",
        "x(1, 8, 2, 3)",
    ),
    ("RNN(2, 3, 2, 'relu')", "x(4, 2)"),
    ("GRU(2, 3, 2, batch_first=True, dropout=0.4)", "x(2, 4, 2), x(2, 2, 3)"),
    ("LSTM(2, 3, 2, dropout=0.4)", "x(4, 2, 2)"),
    ("LSTM(2, 3, bias=False, bidirectional=True, proj_size=2)", "x(3, 2, 2)"),
    ("LSTM(2, 3, bidirectional=True)", PACKED + ", (x(2, 3, 3), x(2, 3, 3))"),
    ("GRU(2, 3)", f"pad_packed_sequence(m({PACKED})[0], True, -1.0, 5)"),
    ("GRU(2, 3)", f"PackedSequence(*{PACKED}[:3])"),
    ("Identity()", "pad_sequence([x(2, 3), x(4, 3)], padding_value=7.0)"),
    ("LSTMCell(2, 3)", "m(x(4, 2), m(x(4, 2)))"),
    ("GRUCell(2, 3)", "x(2), x(3)"),
    ("RNNCell(2, 3, nonlinearity='relu')", "x(4, 2), x(4, 3)"),
    ("MultiheadAttention(4, 2, 0.3)", f"*[x(3, 2, 4)] * 3, {PADDING}, attn_mask=future(3)"),
    ("MultiheadAttention(4, 2, 0.0, True, True, True, 3, 5)", "x(2, 4), x(3, 3), x(3, 5), attn_mask=x(2, 3)"),
    (
        "TransformerEncoder(TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)",
        f"x(2, 3, 4), None, {PADDING}",
    ),
    ("TransformerEncoderLayer(4, 2, 8, 0.2, 'gelu', norm_first=True)", "x(3, 2, 4), future(3), None, True"),
    ("Transformer(4, 2, 1, 1, 8)", "x(3, 2, 4), x(3, 2, 4), tgt_mask=m.generate_square_subsequent_mask(3)"),
    ("CrossEntropyLoss()", "x(6, 4), ids(4, 6)"),
    ("CrossEntropyLoss(t([1.0, 2, 3]), ignore_index=1, label_smoothing=0.2)", "x(4, 3, 2), ids(3, 4, 2)"),
    ("CrossEntropyLoss(reduction='none')", "x(4, 3), x(4, 3).softmax(1)"),
    ("NLLLoss(size_average=False)", "x(3, 4), t([1, -100, 3])"),
    ("MSELoss()", "x(3, 4), x(3, 4)"),
    ("SmoothL1Loss(beta=0.5)", "x(3, 4), x(3, 4)"),
    ("BCELoss()", "x(5).sigmoid(), ids(2, 5).float()"),
    ("BCEWithLogitsLoss(pos_weight=t([2.0, 3]))", "x(4, 2) * 30, ids(2, 4, 2).float()"),
    ("KLDivLoss(reduction='batchmean')", "x(3, 4), x(3, 4).softmax(1)"),
    ("TripletMarginLoss(swap=True)", "x(3, 4), x(3, 4), x(3, 4)"),
    ("MultiMarginLoss(2)", "x(3, 4), ids(4, 3)"),
    ("CosineSimilarity()", "x(3, 4), x(1, 4)"),
    ("CTCLoss()", "x(5, 2, 4).log_softmax(2), t([[1, 1], [3, 2]]), [5, 3], [2, 1]"),
    ("utils.weight_norm(Conv1d(2, 3, 2))", "x(1, 2, 4)"),
    ("utils.spectral_norm(Linear(3, 4))", "m(x(2, 3)), m(x(2, 3))"),
    ("DataParallel(Linear(3, 2))", "x(2, 3)"),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("layer", "call"), CASES)
def test_layer_matches_pytorch(layer, call):
    (described, got), (expected, want) = run(braze, layer, call), run(torch, layer, call)
    assert described == expected
    assert_same(got, want)


@pytest.mark.parametrize(
    "source",
    [
        "xavier_uniform_(w, calculate_gain('tanh'))",
        "xavier_normal_(w)",
        "kaiming_uniform_(w, mode='fan_out', nonlinearity='relu')",
        "kaiming_normal_(w, 0.2)",
        "trunc_normal_(w)",
        "trunc_normal_(w, a=1, b=2)",
        "orthogonal_(w, 2)",
        "dirac_(w, 2)",
        "sparse_(w.view(4, 15), 0.5)",
    ],
)
def test_initial_values_match_pytorch(source):
    def drawn(lib):
        lib.manual_seed(3)
        return [eval(source, {**vars(lib.nn.init), "w": lib.empty(4, 3, 5)}), lib.rand(1)]

    assert_same(drawn(braze), drawn(torch))


@pytest.mark.parametrize(
    "source",
    [
        "F.layer_norm(x, (4,))",
        "F.batch_norm(x, None, None, training=True)",
        "F.cross_entropy(x[0], lib.tensor([1, 3]))",
        "F.conv1d(x, x[:, :, :3], stride=2, padding=1)",
        "F.max_pool1d(F.gelu(x), 2)",
        "F.scaled_dot_product_attention(x, x, x, is_causal=True)",
    ],
)
def test_hand_written_gradients_can_be_differentiated(source):
    def second(lib):
        x = lib.tensor(np.random.RandomState(0).randn(3, 2, 4), requires_grad=True)
        result = eval(source, {"F": lib.nn.functional, "lib": lib, "x": x})
        (slope,) = lib.autograd.grad(result.pow(3).sum(), x, create_graph=True)
        return lib.autograd.grad(slope.square().sum(), x)

    assert_same(second(braze), second(torch), 1e-6)


def test_image_sizes_may_change_between_calls():
    def results(lib):
        lib.manual_seed(0)
        nn, found = lib.nn, []
        model = nn.Sequential(
            nn.Conv2d(1, 2, 3, 2, 1), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)
        )
        for batch, size in (2, 8), (3, 10), (4, 13), (2, 16):
            x = lib.rand(batch, 1, size, size + 1, requires_grad=True)
            found += [output := model(x), *lib.autograd.grad(output.square().sum(), [x, model[0].weight])]
        return found

    assert_same(results(braze), results(torch))

"""Every public layer: how to build it and what to call it with."""

import numpy as np

ACTIVATIONS = """
    CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish PReLU ReLU
    ReLU6 SELU SiLU Sigmoid Softmax2d Softplus Softshrink Softsign Tanh Tanhshrink Identity Flatten Dropout
    Dropout1d AlphaDropout FeatureAlphaDropout
"""
PAIR_LOSSES = (
    "L1Loss MSELoss SmoothL1Loss HuberLoss BCEWithLogitsLoss KLDivLoss PoissonNLLLoss SoftMarginLoss"
)
SIGNS = "t([1.0, -1.0, 1.0])"

LAYERS = {
    **{f"{name}()": "x(2, 4, 4)" for name in ACTIVATIONS.split()},
    **{f"{name}(1)": "x(2, 4)" for name in ("Softmax", "Softmin", "LogSoftmax")},
    **{f"{name}()": "x(3, 4), x(3, 4).sigmoid().detach()" for name in PAIR_LOSSES.split()},
    "RReLU().eval()": "x(2, 4)",
    "Threshold(0.1, 2.0)": "x(2, 4)",
    "Dropout2d()": "x(2, 4, 2, 2)",
    "Dropout3d()": "x(2, 4, 2, 2, 2)",
    "Linear(4, 3)": "x(2, 4)",
    "Linear(4, 3, bias=False)": "x(2, 4)",
    "LazyLinear(3)": "x(2, 4)",
    "Bilinear(2, 3, 4)": "x(5, 2), x(5, 3)",
    "Embedding(5, 3, padding_idx=-1)": "t([1, 4, 2])",
    "EmbeddingBag(5, 3)": "t([1, 4, 2]), t([0, 2])",
    "LayerNorm(4)": "x(3, 4)",
    "RMSNorm(4)": "x(3, 4)",
    "GroupNorm(2, 4)": "x(3, 4, 5)",
    "LocalResponseNorm(2)": "x(2, 4, 3)",
    "BatchNorm1d(3, momentum=None)": "x(4, 3)",
    "SyncBatchNorm(3)": "x(4, 3)",
    "Conv1d(2, 3, 2, padding=3, padding_mode='circular')": "x(2, 2, 5)",
    "Conv2d(2, 2, (2, 3), padding='same', padding_mode='reflect')": "x(1, 2, 5, 6)",
    "Conv2d(2, 2, 3, padding=(1, 2), padding_mode='replicate')": "x(1, 2, 5, 6)",
    "Conv2d(2, 2, 3, padding='valid')": "x(1, 2, 5, 6)",
    "ConvTranspose1d(2, 3, 3, stride=3)": "x(2, 2, 4), [13]",
    "Unfold(2)": "x(1, 2, 3, 4)",
    "Fold((3, 4), 2)": "x(1, 8, 6)",
    "Upsample(scale_factor=2)": "x(1, 2, 3)",
    "UpsamplingNearest2d(4)": "x(1, 2, 3, 3)",
    "UpsamplingBilinear2d(scale_factor=(2, 3))": "x(1, 2, 3, 3)",
    "PixelShuffle(2)": "x(1, 4, 2, 2)",
    "PixelUnshuffle(2)": "x(1, 4, 2, 2)",
    "ChannelShuffle(2)": "x(1, 4, 2, 2).detach()",
    "Unflatten(1, (2, 2))": "x(3, 4)",
    "CosineSimilarity()": "x(3, 4), x(3, 4)",
    "PairwiseDistance()": "x(3, 4), x(3, 4)",
    "RNN(2, 3, 2, 'relu')": "x(4, 2)",
    "GRU(2, 3, 2, batch_first=True, dropout=0.4)": "x(2, 4, 2)",
    "LSTM(2, 3, bidirectional=True, proj_size=2)": "x(3, 2, 2)",
    "LSTM(2, 3, bias=False)": "x(3, 2, 2)",
    "RNNCell(2, 3, nonlinearity='relu')": "x(4, 2)",
    "GRUCell(2, 3)": "x(4, 2)",
    "LSTMCell(2, 3, bias=False)": "x(4, 2)",
    "MultiheadAttention(4, 2, batch_first=True)": "*[x(2, 3, 4)] * 3, t([[False, False, True]] * 2)",
    "MultiheadAttention(4, 2, 0.0, False, True, True, 3, 5)": "x(2, 4), x(3, 3), x(3, 5)",
    "TransformerEncoderLayer(4, 2, 8, activation='gelu')": "x(3, 2, 4)",
    "TransformerEncoderLayer(4, 2, 8, activation=ReLU())": "x(3, 2, 4)",
    "TransformerDecoderLayer(4, 2, 8, activation=lib.nn.functional.silu)": "x(3, 2, 4), x(2, 2, 4)",
    "TransformerEncoder(TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)": "x(2, 3, 4)",
    "TransformerDecoder(TransformerDecoderLayer(4, 2, 8), 1)": "x(3, 2, 4), x(2, 2, 4)",
    "Transformer(4, 2, 1, 1, 8)": "x(3, 2, 4), x(3, 2, 4), None, m.generate_square_subsequent_mask(3)",
    "AdaptiveLogSoftmaxWithLoss(8, 6, [2, 4], 2.0)": "x(3, 8), t([0, 3, 5])",
    "CrossEntropyLoss(t([1.0, 2, 3]))": "x(2, 3), t([0, 2])",
    "NLLLoss()": "x(2, 3), t([0, 2])",
    "MultiMarginLoss()": "x(2, 3), t([0, 2])",
    "BCELoss()": "x(3).sigmoid(), t([0.0, 1, 1])",
    "GaussianNLLLoss()": "x(3), x(3), x(3).exp()",
    "HingeEmbeddingLoss()": f"x(3), {SIGNS}",
    "MarginRankingLoss()": f"x(3), x(3), {SIGNS}",
    "CosineEmbeddingLoss()": f"x(3, 2), x(3, 2), {SIGNS}",
    "MultiLabelMarginLoss()": "x(1, 3), t([[2, -1, 0]])",
    "MultiLabelSoftMarginLoss()": "x(1, 3), t([[1.0, 0, 1]])",
    "TripletMarginLoss()": "x(3, 4), x(3, 4), x(3, 4)",
    "TripletMarginWithDistanceLoss()": "x(3, 4), x(3, 4), x(3, 4)",
    "CTCLoss()": "x(5, 2, 4).log_softmax(2), t([[1, 1], [3, 2]]), [5, 3], [2, 1]",
    "Sequential(Linear(4, 3), Tanh())": "x(2, 4)",
    "ModuleList([Linear(4, 3)])": None,
    "ModuleDict({'a': Linear(4, 3)})": None,
    "ParameterList([lib.ones(2), 'text'])": None,
    "ParameterDict({'a': lib.ones(2)})": None,
    "Module()": None,
    "RNNBase('GRU', 2, 3)": None,
    "RNNCellBase(2, 3, True, 3)": None,
    "DataParallel(Linear(3, 2))": "x(2, 3)",
    "utils.weight_norm(Conv1d(2, 3, 2))": "x(1, 2, 4)",
    "utils.weight_norm(Linear(3, 4), dim=None)": "x(2, 3)",
    "utils.weight_norm(GRU(2, 3), 'weight_hh_l0')": "x(4, 2)",
    "utils.spectral_norm(Linear(3, 4))": "x(2, 3)",
    "utils.spectral_norm(ConvTranspose1d(2, 3, 2), n_power_iterations=2)": "x(1, 2, 4)",
}
for rank in 1, 2, 3:
    image = f"x(2, 2{', 4' * rank})"
    for built in (
        "Conv#(2, 3, 2, padding=1)", "ConvTranspose#(2, 3, 2, 2, output_padding=1)", "LazyConv#(3, 2)",
        "LazyConvTranspose#(3, 2)", "BatchNorm#(2)", "LazyBatchNorm#()", "InstanceNorm#(2)",
        "LazyInstanceNorm#()", "MaxPool#(2)", "AvgPool#(2)", "LPPool#(2, 2)", "AdaptiveAvgPool#(2)",
        "AdaptiveMaxPool#(2)", "ConstantPad#(1, 2.0)", "ZeroPad#(1)", "ReflectionPad#(1)",
        "ReplicationPad#(1)", "CircularPad#(1)",
    ):  # fmt: skip
        LAYERS[built.replace("#", f"{rank}d")] = image
    LAYERS[f"MaxUnpool{rank}d(2)"] = f"*lib.nn.functional.max_pool{rank}d({image}, 2, return_indices=True)"


def _names(lib):
    return {**vars(lib.nn), "lib": lib, "t": lib.tensor}


def build(lib, source):
    lib.manual_seed(1)
    return eval(source, _names(lib))


def arguments_of(lib, source, layer):
    state = np.random.RandomState(0)

    def x(*shape):
        return lib.tensor(state.randn(*shape), dtype=lib.float32, requires_grad=True)

    return eval(f"[{LAYERS[source]}]", {**_names(lib), "x": x, "m": layer})

"""The layers and losses as functions."""

from braze.nn.functional.activation import (
    celu, celu_, elu, elu_, gelu, glu, gumbel_softmax, hardshrink, hardsigmoid, hardswish, hardtanh,
    hardtanh_, leaky_relu, leaky_relu_, log_softmax, logsigmoid, mish, prelu, relu, relu6, relu_, rrelu,
    rrelu_, selu, selu_, sigmoid, silu, softmax, softmin, softplus, softshrink, softsign, tanh, tanhshrink,
    threshold, threshold_,
)  # fmt: skip
from braze.nn.functional.affine import bilinear, linear
from braze.nn.functional.attention import multi_head_attention_forward, scaled_dot_product_attention
from braze.nn.functional.classification import (
    binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, kl_div, nll_loss,
)  # fmt: skip
from braze.nn.functional.convolution import (
    conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d,
)  # fmt: skip
from braze.nn.functional.ctc import ctc_loss
from braze.nn.functional.distance import cosine_similarity, pairwise_distance, pdist
from braze.nn.functional.dropouts import (
    alpha_dropout, dropout, dropout1d, dropout2d, dropout3d, feature_alpha_dropout,
)  # fmt: skip
from braze.nn.functional.embeddings import embedding, embedding_bag, one_hot
from braze.nn.functional.grouped import grouped_mm
from braze.nn.functional.margins import (
    cosine_embedding_loss, hinge_embedding_loss, margin_ranking_loss, multi_margin_loss,
    multilabel_margin_loss, multilabel_soft_margin_loss, soft_margin_loss, triplet_margin_loss,
    triplet_margin_with_distance_loss,
)  # fmt: skip
from braze.nn.functional.normalization import (
    batch_norm, group_norm, instance_norm, layer_norm, local_response_norm, normalize, rms_norm,
)  # fmt: skip
from braze.nn.functional.pooling import (
    adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d, adaptive_max_pool1d, adaptive_max_pool2d,
    adaptive_max_pool3d, avg_pool1d, avg_pool2d, avg_pool3d, lp_pool1d, lp_pool2d, lp_pool3d, max_pool1d,
    max_pool2d, max_pool3d, max_unpool1d, max_unpool2d, max_unpool3d,
)  # fmt: skip
from braze.nn.functional.rearranging import channel_shuffle, pad, pixel_shuffle, pixel_unshuffle
from braze.nn.functional.regression import (
    gaussian_nll_loss, huber_loss, l1_loss, mse_loss, poisson_nll_loss, smooth_l1_loss,
)  # fmt: skip
from braze.nn.functional.resampling import (
    affine_grid, grid_sample, interpolate, upsample, upsample_bilinear, upsample_nearest,
)  # fmt: skip
from braze.nn.functional.windows import fold, unfold
from braze.core.recording import registry as _registry

_registry.publish_module(globals())

# These come after, since no one may override them.
from braze.overrides import (  # noqa: E402
    handle_torch_function, has_torch_function, has_torch_function_unary, has_torch_function_variadic,
)  # fmt: skip

"""Tools around modules and their parameters."""

from braze.nn.utils import (
    clip_grad, fusion, memory_format, parametrizations, parametrize, prune, reparametrization, rnn,
)  # fmt: skip
from braze.nn.utils.clip_grad import (
    clip_grad_norm, clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm,
)  # fmt: skip
from braze.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters
from braze.nn.utils.fusion import (
    fuse_conv_bn_eval, fuse_conv_bn_weights, fuse_linear_bn_eval, fuse_linear_bn_weights,
)  # fmt: skip
from braze.nn.utils.init import skip_init
from braze.nn.utils.memory_format import (
    convert_conv2d_weight_memory_format, convert_conv3d_weight_memory_format,
)  # fmt: skip
from braze.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from braze.nn.utils.weight_norm import remove_weight_norm, weight_norm

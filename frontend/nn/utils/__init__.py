"""Tools around modules and their parameters."""

from braze.nn.utils import clip_grad, parametrizations, parametrize, reparametrization, rnn
from braze.nn.utils.clip_grad import (
    clip_grad_norm, clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm,
)  # fmt: skip
from braze.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters
from braze.nn.utils.init import skip_init
from braze.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from braze.nn.utils.weight_norm import remove_weight_norm, weight_norm

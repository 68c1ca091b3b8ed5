"""Tools around modules and their parameters."""

from braze.nn.utils import clip_grad, parametrizations, parametrize, rnn
from braze.nn.utils.clip_grad import (
    clip_grad_norm, clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm,
)  # fmt: skip
from braze.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters
from braze.nn.utils.init import skip_init
from braze.nn.utils.reparametrization import (
    remove_spectral_norm,
    remove_weight_norm,
    spectral_norm,
    weight_norm,
)

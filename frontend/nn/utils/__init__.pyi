# Written by `make stubs`.
# ruff: noqa
# fmt: off
# mypy: disable-error-code=override
from . import clip_grad as clip_grad
from . import convert_parameters as convert_parameters
from . import init as init
from . import parametrizations as parametrizations
from . import parametrize as parametrize
from . import reparametrization as reparametrization
from . import rnn as rnn
from braze.nn.utils.spectral_norm import spectral_norm as spectral_norm
from braze.nn.utils.weight_norm import weight_norm as weight_norm
from braze.nn.utils.clip_grad import clip_grad_norm as clip_grad_norm
from braze.nn.utils.clip_grad import clip_grad_norm_ as clip_grad_norm_
from braze.nn.utils.clip_grad import clip_grad_value_ as clip_grad_value_
from braze.nn.utils.clip_grad import clip_grads_with_norm_ as clip_grads_with_norm_
from braze.nn.utils.clip_grad import get_total_norm as get_total_norm
from braze.nn.utils.convert_parameters import parameters_to_vector as parameters_to_vector
from braze.nn.utils.convert_parameters import vector_to_parameters as vector_to_parameters
from braze.nn.utils.init import skip_init as skip_init
from braze.nn.utils.spectral_norm import remove_spectral_norm as remove_spectral_norm
from braze.nn.utils.weight_norm import remove_weight_norm as remove_weight_norm

"""Write `modules_*.pt`. Run it from the repository's root, with braze 0.1 (commit 8e50d33) installed:

python -m tests.released.write_modules
"""

import pickle
from pathlib import Path

import braze
from braze import nn
from tests.layer_table import LAYERS, arguments_of, build

HERE = Path(__file__).parent
# The layers of rank 3 hold nothing that the others lack, and braze 0.1 had no SyncBatchNorm.
SOURCES = [source for source in LAYERS if not any(word in source for word in ("3d", "Base", "Sync"))]


def result_of(source, layer):
    if LAYERS[source] is None:
        return None
    braze.manual_seed(2)
    result = layer(*arguments_of(braze, source, layer))
    return (result[0] if isinstance(result, tuple) else result).tolist()


def shift_input(module, arguments, options):
    return (arguments[0] + 1,), options


def scale_output(module, arguments, options, output):
    return output * 2


def scale_gradient(module, grad_input, grad_output):
    return (grad_input[0] * 3,)


def zero_bias(module, state, prefix, *rest):
    state[prefix + "bias"] = braze.zeros_like(module.bias)


def hooked():
    layer = nn.Linear(2, 1)
    nn.init.ones_(layer.weight)
    nn.init.ones_(layer.bias)
    layer.register_forward_pre_hook(shift_input, with_kwargs=True)
    layer.handle = layer.register_forward_hook(scale_output, with_kwargs=True, always_call=True)
    layer.register_full_backward_hook(scale_gradient)
    layer.register_load_state_dict_pre_hook(zero_bias)
    return layer


def small_model():
    braze.manual_seed(0)
    return nn.Sequential(
        nn.Conv1d(2, 4, 3, padding=1, padding_mode="reflect"),
        nn.utils.spectral_norm(nn.Linear(4, 4)),
        nn.TransformerEncoderLayer(4, 2, 8, activation="gelu"),
        nn.DataParallel(nn.LazyLinear(2)),
        nn.GRU(2, 2),
    )


def main():
    layers = {source: (build(braze, source), result_of(source, build(braze, source))) for source in SOURCES}
    braze.save(layers, HERE / "modules_layers.pt")
    braze.save(hooked(), HERE / "modules_hooks.pt")
    # A plain pickle names braze's own modules, where `save` writes PyTorch's.
    (HERE / "modules_pickled.pt").write_bytes(pickle.dumps(small_model()))


if __name__ == "__main__":
    # Under its full name, which is where the files' readers will look for the hooks.
    from tests.released import write_modules

    write_modules.main()

"""What the zoo does with one model: record it on PyTorch, or hold braze to such a record."""

from collections.abc import Mapping

import numpy as np
import torch

# A tensor's root-mean-square error may be the sum of these three.
TOLERANCE = 1e-4  # Of its own root mean square.
ROUNDING = 1e-7  # Of the largest among the gradients, some of which are zero but for rounding.
STRAYS = 4  # Times the error of PyTorch's float32 result against its float64 one.
UNREPEATABLE = 1e-2  # An output that strays further on PyTorch itself can judge nothing.
DRAWS = ("uniform_", "normal_", "erfinv_", "mul_", "add_", "clamp_")
LARGEST = 16e6  # Parameters, once a model has been cut down.
HUGE, ORDINARY = 1e30, 1e15  # An array whose root mean square is ordinary has no huge element.


class TooBig(Exception):
    pass


class Undrawn(torch.overrides.TorchFunctionMode):
    """Leave out the slow initialisation of matrices, which `stir` overwrites."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        target = arguments[0] if arguments else options.get("tensor")
        if isinstance(target, torch.nn.Parameter) and target.ndim > 1 and function.__name__.endswith(DRAWS):
            return target
        return function(*arguments, **options)


def build_within(library, recipe, limit):
    """Give up as soon as the parameters pass the limit."""
    total = 0

    def count(module, name, parameter):
        nonlocal total
        total += parameter.numel()
        if total > limit:
            raise TooBig

    with torch.nn.modules.module.register_module_parameter_registration_hook(count), Undrawn():
        model = library.build(recipe).eval()
    if sum(parameter.numel() for parameter in model.parameters()) > LARGEST:
        raise TooBig
    return model


@torch.no_grad()
def stir(model):
    """Usual initial weights are small or zero, which would hide whole branches and make attention uniform."""
    for parameter in model.parameters():
        if parameter.is_floating_point() and parameter.numel():
            if parameter.ndim > 1:
                parameter.normal_(0, parameter[0].numel() ** -0.5)
            else:
                parameter.add_(0.1 * torch.randn_like(parameter))


def tensors_in(value, path="output"):
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_in(item, f"{path}.{key}")


def run(library, model, inputs, dtype=torch.float32):
    """Every output, and every parameter's gradient of a random weighting of the outputs."""
    given = {
        name: torch.tensor(x, dtype=dtype if x.dtype.kind == "f" else None) for name, x in inputs.items()
    }
    model.zero_grad()
    torch.manual_seed(0)
    outputs = dict(tensors_in(library.call(model, given)))
    generator = np.random.default_rng(0)
    differentiable = [x for x in outputs.values() if x.requires_grad]
    weights = [torch.tensor(generator.standard_normal(tuple(x.shape)), dtype=x.dtype) for x in differentiable]
    torch.autograd.backward(differentiable, weights)
    gradients = {f"gradient.{name}": x.grad for name, x in model.named_parameters() if x.grad is not None}
    model.zero_grad()  # Or widening the model would convert them too.
    return {name: x.detach().numpy() for name, x in (outputs | gradients).items()}


def root_mean_square(array):
    array = array.astype(np.result_type(array, np.float64)).ravel()
    return float(np.linalg.norm(array) / np.sqrt(max(array.size, 1)))


def size(array):
    """A mask's fill is no measure of scale, so this leaves huge values out."""
    whole = root_mean_square(array)
    return whole if whole < ORDINARY else root_mean_square(array[np.abs(array) < HUGE])


def distance(actual, expected):
    """Integers must be equal, and huge values must agree as infinities do."""
    if actual.shape != expected.shape:
        return np.inf
    if expected.dtype.kind not in "fc":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    if (error := root_mean_square(actual - expected)) < ORDINARY:
        return error
    huge = np.abs(expected) >= HUGE
    if not np.allclose(actual[huge], expected[huge], rtol=TOLERANCE) or np.isnan(actual).any():
        return np.inf
    return root_mean_square(actual[~huge] - expected[~huge])


def record(library, name, seed):
    """Take the first recipe and inputs that PyTorch can run. Raises the first reason if there are none."""
    reason, oversized = None, None
    for recipe, limit, choices in library.attempts(name, seed):
        if library.SIZED_BY_NAME and oversized == (recipe[0], limit):
            continue
        try:
            torch.manual_seed(seed)
            model = build_within(library, recipe, limit)
            stir(model)
            for inputs in choices:
                try:
                    return {"recipe": recipe} | record_run(library, model.float(), inputs)
                except Exception as error:
                    reason = reason or error
        except TooBig:
            oversized = recipe[0], limit
        except Exception as error:
            reason = reason or error
    raise reason or ValueError("too big, or no inputs are known")


def record_run(library, model, inputs):
    state = {name: x.numpy().copy() for name, x in model.state_dict().items() if isinstance(x, torch.Tensor)}
    results = run(library, model, inputs)
    if not any(name.startswith("gradient") for name in results) or any(
        np.isnan(x).any() for x in results.values()
    ):
        raise ValueError("no gradients, or results that are not numbers")
    try:
        exact = run(library, library.widen(model), inputs, torch.float64)
    except Exception:
        exact = {}  # Not every model runs in float64, and then nothing is allowed for.
    strays = {name: distance(exact[name], x) for name, x in results.items() if name in exact}
    strays = {name: stray for name, stray in strays.items() if np.isfinite(stray)}
    sizes = {name: size(x) for name, x in results.items()}
    if any(stray > UNREPEATABLE * sizes[name] for name, stray in strays.items() if name.startswith("output")):
        raise ValueError("its float32 and float64 outputs are far apart")
    return {"state": state, "inputs": inputs, "results": results, "strays": strays, "sizes": sizes}


def restored(library, record):
    model = library.build(record["recipe"]).eval()
    model.load_state_dict({name: torch.from_numpy(x) for name, x in record["state"].items()})
    return model


def record_again(library, record, seed):
    """The same model on other noise."""
    generator = np.random.default_rng(seed)
    inputs = {
        name: generator.standard_normal(x.shape, x.dtype) if x.dtype.kind == "f" else x
        for name, x in record["inputs"].items()
    }
    return record | record_run(library, restored(library, record), inputs)


def check(library, record):
    """The names of the tensors that are over their allowance, and a line on the worst."""
    actual = run(library, restored(library, record), record["inputs"])
    expected, sizes = record["results"], record["sizes"]
    floor = ROUNDING * max(x for name, x in sizes.items() if name.startswith("gradient"))
    shares = dict.fromkeys(actual.keys() ^ expected.keys(), np.inf)
    for name in actual.keys() & expected.keys():
        allowed = TOLERANCE * sizes[name] + STRAYS * record["strays"].get(name, 0)
        allowed += floor if name.startswith("gradient") else 0
        error = (
            distance(actual[name], expected[name]) if actual[name].dtype == expected[name].dtype else np.inf
        )
        shares[name] = error and (error / allowed if allowed else np.inf)
    worst = max(shares, key=shares.get)
    over = [name for name, share in shares.items() if not share <= 1]
    return over, f"{worst} uses {shares[worst]:.2g} of its allowance; {len(over)} of {len(shares)} are over"

"""What a workload is. Each process builds its own copy from the same definition and the same seed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
# Takes one set of inputs. Returns a tensor, or a tuple of every tensor that has to be computed.
Step = Callable[..., Any]


@dataclass(frozen=True)
class Decoder:
    """A language model as llama.cpp takes it. Its step takes a token and a position after the prompt."""

    write_gguf: Callable[[Path], None]
    draw_prompt: Callable[[], Array]
    context: int


@dataclass(frozen=True)
class Workload:
    name: str
    # Makes the step from a module with PyTorch's API and a device; a model's state lives in its closure.
    build: Callable[[Any, str], Step]
    draw_inputs: Callable[[np.random.Generator], list[Array]]
    flops: int
    # Each input read once and each result written once.
    minimum_bytes: int
    # Takes the `jax` module, then the inputs.
    jax_form: Step | None = None
    # Takes the `numpy` module, then the inputs.
    numpy_form: Step | None = None
    # To export `build`'s module to ONNX Runtime: each input's name, and its axes that change size.
    onnx_inputs: dict[str, dict[int, str]] | None = None
    gguf_form: Decoder | None = None
    dtype: str = "float32"
    input_sets: int = 2
    # How many leading inputs require a gradient.
    differentiable_inputs: int = 0
    needs_autograd: bool = False
    # For steps whose sizes change. Takes the step and a function that computes a tensor and returns it.
    # Returns the Python loop around the step, which torch.compile does not see.
    drive: Callable[[Step, Step], Step] | None = None
    draws_random_numbers: bool = False
    # torch.compile cannot trace all of the step, as with an LSTM.
    breaks_graph: bool = False
    # What one step makes, for a workload that is also reported as a rate.
    unit: str | None = None
    # The largest error allowed, as a share of the largest expected magnitude.
    tolerance: float = 1e-4
    # The speed-up that braze aims for on this one, if it has a goal of its own.
    target: float | None = None
    # The peer that `target` is over, if not the faster of eager and torch.compile.
    rival: str | None = None
    # If not, eager only supplies the expected results, and the workload stays out of its group's means.
    in_pytorch: bool = True

    def is_timed_on(self, library: str) -> bool:
        forms = {
            "braze": True,
            "eager": self.in_pytorch,
            "compile": self.in_pytorch,
            "jax": self.jax_form,
            "openblas": self.numpy_form,
            "onnx": self.onnx_inputs,
            "llama.cpp": self.gguf_form,
        }
        return bool(forms[library])


@dataclass(frozen=True)
class Group:
    name: str
    # The geometric mean of speed-ups over the faster of eager and torch.compile that braze aims for.
    target: float
    workloads: Callable[[str], list[Workload]]
    # If so, eager is its only peer, and `floor` is the least speed-up that braze aims for on each workload.
    against_eager: bool = False
    floor: float | None = None


def kernel(
    name: str, shapes: Sequence[Shape], torch_form: Step, jax_form: Step, *, flops: int, **options: Any
) -> Workload:
    """A workload with no state, on normal random inputs. Each form takes its library, then the inputs."""
    return Workload(
        name,
        build=lambda torch, device: partial(torch_form, torch),
        draw_inputs=lambda random: [normal(random, shape) for shape in shapes],
        flops=flops,
        jax_form=jax_form,
        **options,
    )


def with_backward(forward: Workload, output: Shape, *, differentiable_inputs: int) -> Workload:
    """The forward pass and the gradients of its leading inputs. The last input is the output's gradient."""

    def build(torch: Any, device: str) -> Step:
        function = forward.build(torch, device)

        def step(*inputs: Any) -> Any:
            result = function(*inputs[:-1])
            gradients = torch.autograd.grad(result, inputs[:differentiable_inputs], inputs[-1])
            return result.detach(), *gradients

        return step

    def jax_form(jax: Any, *inputs: Any) -> Any:
        function, fixed = forward.jax_form, inputs[differentiable_inputs:-1]
        assert function is not None
        result, pullback = jax.vjp(
            lambda *free: function(jax, *free, *fixed), *inputs[:differentiable_inputs]
        )
        return result, *pullback(inputs[-1])

    return replace(
        forward,
        name=f"{forward.name} and backward",
        build=build,
        draw_inputs=lambda random: [*forward.draw_inputs(random), normal(random, output)],
        # Each product's two gradients are products of the same size.
        flops=3 * forward.flops,
        minimum_bytes=2 * forward.minimum_bytes,
        jax_form=jax_form,
        differentiable_inputs=differentiable_inputs,
        needs_autograd=True,
    )


def token_by_token(positions: range) -> Callable[[Step, Step], Step]:
    """The `drive` of a model that takes a token and its position. After the last, positions start again."""

    def drive(decode: Step, realize: Step) -> Step:
        upcoming = cycle(positions)

        def step(token: Any) -> Any:
            logits = decode(token, next(upcoming))
            # Read but not fed back, since a near tie would set the libraries on different texts.
            logits.argmax().item()
            return logits

        return step

    return drive


def normal(random: np.random.Generator, shape: Shape) -> Array:
    return random.standard_normal(shape, dtype=np.float32)


def sizes(*extents: int) -> str:
    return "x".join(map(str, extents))

"""How each library takes inputs, runs a step and gives results. Each is imported only when constructed."""

import os
import re
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.workload import Array, Step, Workload

Tensors = tuple[Any, ...]


class Library(ABC):
    module: Any

    @abstractmethod
    def tensor(self, array: Array, dtype: str, requires_grad: bool) -> Any: ...

    @abstractmethod
    def build(self, workload: Workload) -> Step: ...

    @abstractmethod
    def mode(self, workload: Workload) -> AbstractContextManager[Any]:
        """The context that the workload's steps run in."""

    @abstractmethod
    def realize(self, tensors: Tensors) -> None:
        """Compute the tensors, or on a GPU at least queue their kernels."""

    @abstractmethod
    def synchronize(self, latest: Tensors) -> None:
        """Wait for the device to finish everything up to the latest results."""

    @abstractmethod
    def to_numpy(self, tensor: Any) -> Array:
        """A float32 copy, which later steps cannot change."""


class Eager(Library):
    module_name = "torch"

    def __init__(self, device: str) -> None:
        self.module = import_module(self.module_name)
        # The networks import braze. In this process they get the library being measured.
        sys.modules["braze"] = self.module
        self.device = device
        if device == "cuda" and not self.module.cuda.is_available():
            raise RuntimeError(f"{self.module_name} finds no CUDA device")
        # Exact float32 throughout. By default cuDNN rounds to tf32, and its results would fail the check.
        self.module.backends.cudnn.allow_tf32 = False

    def tensor(self, array: Array, dtype: str, requires_grad: bool) -> Any:
        tensor = self.module.tensor(array).to(self.device)
        if array.dtype.kind == "f":
            tensor = tensor.to(getattr(self.module, dtype))
        return tensor.requires_grad_(requires_grad)

    def build(self, workload: Workload) -> Step:
        return workload.build(self.module, self.device)

    def mode(self, workload: Workload) -> AbstractContextManager[Any]:
        return nullcontext() if workload.needs_autograd else self.module.no_grad()

    def realize(self, tensors: Tensors) -> None:
        pass

    def synchronize(self, latest: Tensors) -> None:
        if self.device == "cuda":
            self.module.cuda.synchronize()

    def to_numpy(self, tensor: Any) -> Array:
        # Export a clone: sharing a parameter's memory with NumPy would change how braze updates it.
        return np.array(tensor.detach().clone().float().cpu().numpy())

    def settled_bytes(self) -> int:
        """The memory in use once a tiny step has made the library import all that it defers."""
        parameter = self.module.ones(2, device=self.device, requires_grad=True)
        (parameter * parameter).sum().backward(self.module.ones((), device=self.device))
        self.module.optim.SGD([parameter], lr=0.1).step()
        parameter.sum().item()
        return int(self.module.cuda.memory_allocated()) if self.device == "cuda" else _process_bytes("VmRSS")

    def peak_bytes(self) -> int:
        if self.device == "cuda":
            return int(self.module.cuda.max_memory_allocated())
        return _process_bytes("VmHWM")


def _process_bytes(field: str) -> int:
    # Linux only. getrusage will not do, since a child starts from its parent's peak.
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)


class Braze(Eager):
    module_name = "braze"

    def realize(self, tensors: Tensors) -> None:
        self.module.realize(*tensors)


class Compile(Eager):
    def build(self, workload: Workload) -> Step:
        # Workloads share code objects, and past its recompile limit torch.compile falls back to eager.
        self.module.compiler.reset()
        # Without this the graph breaks at backward(). With it, gradients stop at any earlier break.
        import_module("torch._dynamo").config.trace_autograd_ops = not workload.breaks_graph
        # Weights become constants, which Inductor folds and packs once, as braze does.
        import_module("torch._inductor.config").freezing = not workload.needs_autograd
        # By default a size becomes dynamic once it has changed, and the others stay specialised.
        dynamic = None if workload.drive else False
        compiled: Step = self.module.compile(super().build(workload), dynamic=dynamic)
        return compiled


class Jax(Library):
    def __init__(self, device: str) -> None:
        # By default JAX takes most of the GPU's memory, which the other processes need too.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self.module = import_module("jax")
        self.module.config.update("jax_platforms", device)
        # Exact float32 products, as in PyTorch.
        self.module.config.update("jax_default_matmul_precision", "highest")
        # Handing each call to another thread only adds latency when the caller waits for it.
        self.module.config.update("jax_cpu_enable_async_dispatch", False)
        self.module.devices()
        self.device = device

    def tensor(self, array: Array, dtype: str, requires_grad: bool) -> Any:
        return self.module.numpy.array(array, dtype=dtype if array.dtype.kind == "f" else None)

    def build(self, workload: Workload) -> Step:
        assert workload.jax_form is not None
        compiled: Step = self.module.jit(partial(workload.jax_form, self.module))
        return compiled

    def mode(self, workload: Workload) -> AbstractContextManager[Any]:
        return nullcontext()

    def realize(self, tensors: Tensors) -> None:
        if self.device == "cpu":
            self.synchronize(tensors)

    def synchronize(self, latest: Tensors) -> None:
        for tensor in latest:
            tensor.block_until_ready()

    def to_numpy(self, tensor: Any) -> Array:
        return np.array(tensor, dtype=np.float32)


class OnArrays(Library):
    """A peer that takes and gives NumPy's arrays, on the CPU."""

    module_name: str

    def __init__(self, device: str) -> None:
        if device != "cpu":
            raise RuntimeError("it is a peer only on the CPU")
        self.module = import_module(self.module_name)
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.threads = int(os.environ.get("OMP_NUM_THREADS") or usable or 1)

    def tensor(self, array: Array, dtype: str, requires_grad: bool) -> Any:
        return array

    def mode(self, workload: Workload) -> AbstractContextManager[Any]:
        return nullcontext()

    def realize(self, tensors: Tensors) -> None:
        pass

    def synchronize(self, latest: Tensors) -> None:
        pass

    def to_numpy(self, tensor: Any) -> Array:
        return np.array(tensor, dtype=np.float32)


class OpenBlas(OnArrays):
    module_name = "numpy"

    def build(self, workload: Workload) -> Step:
        assert workload.numpy_form is not None
        return partial(workload.numpy_form, self.module)


class OnnxRuntime(OnArrays):
    module_name = "onnxruntime"

    def __init__(self, device: str) -> None:
        super().__init__(device)
        # PyTorch's exporter needs it.
        import_module("onnx")
        self.eager = Eager(device)

    def build(self, workload: Workload) -> Step:
        assert workload.onnx_inputs is not None
        torch, names = self.eager.module, list(workload.onnx_inputs)
        samples = workload.draw_inputs(np.random.default_rng(0))[: len(names)]
        options = self.module.SessionOptions()
        options.intra_op_num_threads = self.threads
        with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            path = str(Path(folder, "model.onnx"))
            torch.onnx.export(
                self.eager.build(workload),
                tuple(map(torch.tensor, samples)),
                path,
                input_names=names,
                dynamic_axes=workload.onnx_inputs,
                dynamo=False,
            )
            session = self.module.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda *inputs: session.run(None, dict(zip(names, inputs)))[0]


class LlamaCpp(OnArrays):
    """Through its C interface, so that no sampler or tokenizer is timed."""

    module_name = "llama_cpp"

    def __init__(self, device: str) -> None:
        super().__init__(device)
        import_module("gguf")
        import_module("llama_cpp._logger").set_verbose(False)
        self.module.llama_backend_init()
        self.loaded = ExitStack()

    def build(self, workload: Workload) -> Step:
        llama, form = self.module, workload.gguf_form
        assert form is not None
        self.loaded.close()
        with TemporaryDirectory() as folder:
            path = Path(folder, "model.gguf")
            form.write_gguf(path)
            placement = llama.llama_model_default_params()
            placement.n_gpu_layers = 0
            if not (model := llama.llama_model_load_from_file(bytes(path), placement)):
                raise RuntimeError("llama.cpp cannot load the GGUF file")
        self.loaded.callback(llama.llama_model_free, model)
        options = llama.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = form.context, self.threads, self.threads
        if not (context := llama.llama_init_from_model(model, options)):
            raise RuntimeError("llama.cpp cannot make a context")
        self.loaded.callback(llama.llama_free, context)
        vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

        def decode(tokens: Array, position: int) -> Array:
            llama.llama_memory_seq_rm(llama.llama_get_memory(context), 0, position, -1)
            numbers = (llama.llama_token * tokens.size)(*tokens[0].tolist())
            if status := llama.llama_decode(context, llama.llama_batch_get_one(numbers, tokens.size)):
                raise RuntimeError(f"llama_decode returned {status}")
            return np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (1, vocabulary))

        decode(form.draw_prompt(), 0)
        return decode


LIBRARIES: dict[str, Callable[[str], Library]] = {
    "braze": Braze,
    "eager": Eager,
    "compile": Compile,
    "jax": Jax,
    "openblas": OpenBlas,
    "onnx": OnnxRuntime,
    "llama.cpp": LlamaCpp,
}

"""Run a PyTorch script on braze, by answering its imports of `torch`."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

import braze
from braze.compat.spellings import Missing
from braze.core.tensor.pickled_names import name_torch
from braze.runtime.collectives import launch
from braze.torch_version import TorchVersion

# Scripts and libraries test `torch.__version__` for features.
API_VERSION = "2.13.0"
LACKING = (
    "_C", "_dynamo", "_inductor", "ao", "export", "futures", "fx", "hub", "jit", "library", "masked",
    "nested", "onnx", "overrides", "package", "quantization",
)  # fmt: skip
# A fork server may import the script before any child tells it anything. It waits for `torch` to be asked
# for, or else a server that imports nothing would hand one random seed to all of its children.
SERVER_PREAMBLE = """\
import sys
class AwaitingTorch:
    def find_spec(self, name, path=None, target=None):
        if name == "torch":
            from braze.compat import runner
            runner.install()
            return runner.TorchFinder().find_spec(name)
sys.meta_path.insert(0, AwaitingTorch())
"""


def _counterpart(name: str, default: Any = None) -> Any:
    """Return what braze has at one of PyTorch's paths, whose parent has been imported."""
    own = "braze" + name.removeprefix("torch")
    try:
        return importlib.import_module(own)
    except ModuleNotFoundError as error:
        if not f"{own}.".startswith(f"{error.name}."):
            raise
    parent, _, last = name.rpartition(".")
    return getattr(sys.modules[parent], last, default)


class TorchFinder:
    """Claims `torch` and everything under it, so that an installed PyTorch is never reached."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "torch":
            return None
        # An import gets a placeholder for what braze lacks, but one who only asks is told the truth.
        # Python gives finders the same arguments for both.
        asking = sys._getframe(1).f_back
        if asking is not None and asking.f_globals is vars(importlib.util):
            found = _counterpart(name)
            if not isinstance(found, ModuleType) or isinstance(found, Missing):
                return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Missing(spec.name)

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        module = _counterpart(name, placeholder)
        # Only a package may have submodules imported from it, lacking ones included.
        if isinstance(module, ModuleType):
            vars(module).setdefault("__path__", [])
        sys.modules[name] = module


class _Installer:
    """Unpickles as a call of `install`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return install, ()


class _SpawnHook:
    """Waits for `multiprocessing.spawn` to load, then makes the children it starts call `install`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "multiprocessing.spawn":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_extend(module: ModuleType) -> None:
            execute(module)
            _extend_preparation(module)

        spec.loader.exec_module = execute_and_extend
        return spec  # type: ignore[no-any-return]


def _extend_preparation(spawn: Any) -> None:
    # A child unpickles this dictionary before it imports the script again.
    prepare = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: {**prepare(name), "braze": _Installer()}
    start = spawn.util.spawnv_passfds

    def start_with_preamble(path: Any, arguments: Sequence[Any], descriptors: Any) -> Any:
        arguments = list(arguments)
        if "-c" in arguments and "multiprocessing.forkserver" in arguments[code := arguments.index("-c") + 1]:
            arguments[code] = SERVER_PREAMBLE + arguments[code]
        return start(path, arguments, descriptors)

    spawn.util.spawnv_passfds = start_with_preamble


def install() -> None:
    """Make `torch` resolve to braze in this process and in those that `multiprocessing` starts from it."""
    if any(isinstance(finder, TorchFinder) for finder in sys.meta_path):
        return
    if "torch" in sys.modules:
        raise RuntimeError("braze cannot stand in for torch, which has already been imported")
    sys.meta_path.insert(0, TorchFinder())
    if "multiprocessing.spawn" in sys.modules:
        _extend_preparation(sys.modules["multiprocessing.spawn"])
    else:
        sys.meta_path.insert(0, _SpawnHook())
    braze.__version__ = TorchVersion(f"{API_VERSION}+braze.{braze.__version__}")
    name_torch()
    for name in LACKING:
        if importlib.util.find_spec(f"braze.{name}") is None:
            vars(braze).setdefault(name, Missing(f"torch.{name}"))


def run_script(
    script: str, arguments: Sequence[str], within: Sequence[contextlib.AbstractContextManager[Any]] = ()
) -> None:
    """Run a file as `python SCRIPT ARGS` would, `within` some contexts. Under `mpiexec` it is one rank."""
    install()
    with contextlib.ExitStack() as stack:
        for context in [launch.as_rank(), *within] if launch.under_mpiexec() else within:
            stack.enter_context(context)
        _run_as_main(script, arguments)


def _run_as_main(script: str, arguments: Sequence[str]) -> None:
    path = os.path.abspath(script)
    sys.argv[:] = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    loader = SourceFileLoader("__main__", path)
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    try:
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
    except (Exception, KeyboardInterrupt) as error:
        # The traceback starts at the script's own frame.
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)

"""Run a program as Python would, with `torch` resolving to braze."""

from __future__ import annotations

import builtins
import contextlib
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import BuiltinImporter, SourceFileLoader
from types import ModuleType
from typing import Any, TypeAlias

from braze.compat.standing_in import install as install
from braze.runtime.collectives import launch

# Takes the namespace of `__main__`.
Program: TypeAlias = Callable[[dict[str, Any]], Any]
Contexts: TypeAlias = Sequence[contextlib.AbstractContextManager[Any]]


def run_script(script: str, arguments: Sequence[str], within: Contexts = ()) -> None:
    """Run a file as `python SCRIPT ARGS` would, `within` some contexts. Under `mpiexec` it is one rank."""
    path = os.path.abspath(script)

    def program(main: dict[str, Any]) -> None:
        loader = SourceFileLoader("__main__", path)
        main.update(__file__=path, __cached__=None, __loader__=loader)
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), main)

    _run(program, [script, *arguments], os.path.dirname(os.path.realpath(path)), within)


def run_code(code: str, arguments: Sequence[str], within: Contexts = ()) -> None:
    """As `python -c CODE ARGS`."""
    _run(
        lambda main: exec(compile(code, "<string>", "exec", dont_inherit=True), main),
        ["-c", *arguments],
        "",
        within,
    )


def run_module(name: str, arguments: Sequence[str], within: Contexts = ()) -> None:
    """As `python -m NAME ARGS`, which calls the same function of `runpy`."""
    start = runpy._run_module_as_main  # type: ignore[attr-defined]
    _run(lambda main: start(name), ["-m", *arguments], os.getcwd(), within)


def _run(program: Program, argv: list[str], folder: str, within: Contexts) -> None:
    install()
    sys.argv[:] = argv
    if not sys.flags.safe_path:
        sys.path[0] = folder
    with contextlib.ExitStack() as stack:
        for context in [launch.as_rank(), *within] if launch.under_mpiexec() else within:
            stack.enter_context(context)
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(__loader__=BuiltinImporter, __builtins__=builtins)
        try:
            program(vars(main))
        except (Exception, KeyboardInterrupt) as error:
            frames = error.__traceback__
            while frames is not None and frames.tb_frame.f_globals is globals():
                frames = frames.tb_next  # The traceback starts at the program's own frame.
            sys.excepthook(type(error), error.with_traceback(frames), frames)
            sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)

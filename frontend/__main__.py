"""The command line: `braze run | enable | disable | info | cache clear`."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from braze.backends import disk_cache
from braze.compat import runner
from braze.runtime.collectives import launch

COMMANDS = ("run", "enable", "disable", "info", "cache")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("braze", description="A lazy tensor compiler with PyTorch's API.")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "run a PyTorch program, and all that it starts, with `torch` resolving to braze"
    usage = "braze run [-h] [--report PAGE] [--check] (SCRIPT | -m MODULE | -c CODE | COMMAND) [ARGS ...]"
    run = commands.add_parser("run", help=summary, description=summary, usage=usage, allow_abbrev=False)
    run.add_argument("--report", metavar="PAGE", type=Path, help="write an HTML report of what was compiled")
    run.add_argument("--check", action="store_true", help="check each kernel against the reference evaluator")
    commands.add_parser("enable", help="make this virtual environment's `torch` be braze, for pip too")
    commands.add_parser("disable", help="undo `enable`")
    commands.add_parser("info", help="show the processor, threads, GPUs, versions and cache")
    cache = commands.add_parser("cache", help="manage the disk cache of kernels and plans")
    cache.add_argument("action", choices=["clear"])
    return parser


@contextlib.contextmanager
def _reporting(page: Path, title: str) -> Iterator[None]:
    """The page is written however the script ends, since a failed run is when it is wanted most."""
    from braze import debug

    process, trace = os.getpid(), debug.trace()
    try:
        with trace:
            yield
    finally:
        if os.getpid() == process:  # Not in a child that the script has forked.
            print(f"braze: wrote {trace.report(page, title)}", file=sys.stderr)


@contextlib.contextmanager
def _checking() -> Iterator[None]:
    from braze import debug

    with debug.check_kernels() as checks:
        yield
    print(f"braze: {checks.checked} kernel runs agree with the reference", file=sys.stderr)


def _page_for(page: Path, script: str) -> Path:
    """Refuse a bad path now, and not after the script has run."""
    page = page.absolute()  # The script may change the working folder.
    if page.is_dir() or not os.access(page if page.exists() else page.parent, os.W_OK):
        _fail(f"can't write the report to {str(page)!r}")
    if page.exists() and (page.suffix == ".py" or (os.path.exists(script) and page.samefile(script))):
        _fail(f"the report would overwrite {str(page)!r}; give its path first, then the script")
    rank = launch.launched_rank()
    return page.with_stem(f"{page.stem}.rank{rank}") if rank else page


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Part braze's own words from the program and its arguments, which argparse must not see."""
    if words and words[0] not in COMMANDS and (words[0] in ("-m", "-c") or os.path.isfile(words[0])):
        words = ["run", *words]
    if words[:1] != ["run"]:
        return words, []
    end = 1
    while end < len(words) and words[end].startswith("-") and words[end][:2] not in ("-m", "-c"):
        if words[end] == "--":
            return words[:end], words[end + 1 :]
        end += 2 if words[end] == "--report" else 1
    return words[:end], words[end:]


def _located(command: str) -> str:
    """Return the path of a file or an installed command. This environment's own come first, active or not."""
    search = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    path = command if os.path.isfile(command) else shutil.which(command, path=search)
    return path or _fail(f"can't open file {command!r}: no such file or command")


def _is_for_this_python(path: str, installed: bool) -> bool:
    if path.endswith(".py") or not os.access(path, os.X_OK):
        return True
    with open(path, "rb") as file:
        start = file.readline(4096)
    if not installed:
        return b"python" in start if start.startswith(b"#!") else b"\0" not in start
    interpreter = Path(os.fsdecode(start[2:].strip())) if start.startswith(b"#!") else Path()
    return interpreter.name.startswith("python") and interpreter.parent == Path(sys.executable).parent


def _run(words: list[str], page: Path | None, check: bool) -> None:
    flag = words[0][:2] if words and words[0][:2] in ("-m", "-c") else None
    if flag is not None:
        words = [words[0][2:], *words[1:]] if words[0] != flag else words[1:]
    if not words:
        _fail("run needs a script, -m MODULE, -c CODE or a command")
    program, *arguments = words
    if flag is None:
        program = _located(program)
        if not _is_for_this_python(program, installed=program != words[0]):
            if page is not None or check:
                _fail(f"--report and --check need a program that this Python runs, which {program} is not")
            runner.install()
            try:
                os.execv(program, [program, *arguments])
            except OSError as error:
                _fail(f"can't run {program!r}: {error.strerror}")
    title = "-c" if flag == "-c" else os.path.basename(program)
    within = [] if page is None else [_reporting(_page_for(page, program), title)]
    start = {"-m": runner.run_module, "-c": runner.run_code, None: runner.run_script}[flag]
    start(program, arguments, within + ([_checking()] if check else []))


def _fail(message: str) -> NoReturn:
    print(f"braze: {message}", file=sys.stderr)
    sys.exit(2)


def _clear_cache() -> None:
    try:
        count, size = disk_cache.usage()
        disk_cache.clear()
    except OSError as error:
        _fail(f"can't clear the cache: {error}")
    print(f"removed {count} entries, {size / (1 << 20):.1f} MiB, from {disk_cache.directory()}")


def main() -> None:
    own, program = _split(sys.argv[1:])
    options = _parser().parse_args(own)
    if options.command == "run":
        _run(program, options.report, options.check)
    elif options.command in ("enable", "disable"):
        from braze.compat import environments

        try:
            print(getattr(environments, options.command)())
        except (RuntimeError, OSError) as error:
            _fail(f"can't {options.command}: {error}")
    elif options.command == "info":
        from braze.debug.info import info

        print(info())
    else:
        _clear_cache()


if __name__ == "__main__":
    main()

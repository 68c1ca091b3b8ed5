"""The command line: `python -m braze run | info | cache clear`."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from braze.backends import disk_cache
from braze.compat.runner import run_script
from braze.runtime.collectives import launch


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m braze", description="A lazy tensor compiler with PyTorch's API."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "run a PyTorch script with `torch` resolving to braze"
    run = commands.add_parser("run", help=summary, description=summary, allow_abbrev=False)
    run.add_argument("--report", metavar="PAGE", type=Path, help="write an HTML report of what was compiled")
    run.add_argument("--check", action="store_true", help="check each kernel against the reference evaluator")
    # Unlike a plain positional argument, this leaves a `--` among the script's arguments alone.
    run.add_argument("script", metavar="SCRIPT [ARGS]", nargs=argparse.PARSER)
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
    if page.exists() and (page.suffix == ".py" or page.samefile(script)):
        _fail(f"the report would overwrite {str(page)!r}; give its path first, then the script")
    rank = launch.launched_rank()
    return page.with_stem(f"{page.stem}.rank{rank}") if rank else page


def _run(script: str, arguments: list[str], page: Path | None, check: bool) -> None:
    if not os.path.isfile(script):
        _fail(f"can't open file {script!r}: no such file")
    within = [] if page is None else [_reporting(_page_for(page, script), os.path.basename(script))]
    run_script(script, arguments, within + ([_checking()] if check else []))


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
    options = _parser().parse_args()
    if options.command == "run":
        _run(options.script[0], options.script[1:], options.report, options.check)
    elif options.command == "info":
        from braze.debug.info import info

        print(info())
    else:
        _clear_cache()


if __name__ == "__main__":
    main()

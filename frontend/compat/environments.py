"""`braze enable` and `braze disable`: make the stand-in a virtual environment's `torch`, for pip too."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from braze.compat.standing_in import SITE


def _packages() -> Path:
    return Path(sysconfig.get_path("purelib"))


def _records() -> list[Path]:
    return list(_packages().glob("torch-*+braze.*.dist-info"))


def _real_pytorch() -> str | None:
    """Return where a `torch` other than the stand-in lies, if this interpreter can see one."""
    path = [entry for entry in sys.path if entry != SITE]
    for distribution in metadata.distributions(name="torch", path=path):
        if "+braze." not in distribution.version:
            return str(distribution.locate_file("torch"))
    spec = PathFinder.find_spec("torch", path)
    origin = None if spec is None else spec.origin
    return None if _records() and origin == str(_packages() / "torch" / "__init__.py") else origin


def enable() -> str:
    if sys.prefix == sys.base_prefix and not os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
        raise RuntimeError(
            f"{sys.executable} is not in a virtual environment; make one with `python -m venv`"
        )
    if (real := _real_pytorch()) is not None:
        raise RuntimeError(
            f"PyTorch is installed at {real}. Use `braze run` beside it, or `pip uninstall torch` first"
        )
    disable()
    packages, files = _packages(), []
    for source in Path(SITE).rglob("*"):
        if source.is_file() and source.suffix != ".pyc":
            files.append(source.relative_to(SITE))
            (packages / files[-1]).parent.mkdir(exist_ok=True)
            shutil.copyfile(source, packages / files[-1])
    # With this list of its files, pip can uninstall it or replace it with PyTorch.
    (record,) = _records()
    listed = [*files, Path(record.name, "INSTALLER"), Path(record.name, "RECORD")]
    (record / "INSTALLER").write_text("braze\n")
    (record / "RECORD").write_text("".join(f"{file.as_posix()},,\n" for file in listed))
    return f"torch is braze in {sys.prefix}. Undo this with `braze disable`"


def disable() -> str:
    if not _records():
        return f"braze is not enabled in {sys.prefix}"
    package = _packages() / "torch"
    for record in _records():
        shutil.rmtree(record)
    # An installer that ignored the record may have written PyTorch over the stand-in.
    if package.is_dir() and {path.name for path in package.iterdir()} <= {"__init__.py", "__pycache__"}:
        shutil.rmtree(package)
    return f"torch is no longer braze in {sys.prefix}"

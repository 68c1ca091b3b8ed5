"""`torch.hub`: downloads, in the cache that PyTorch keeps, and the entry points of a `hubconf.py`."""

from __future__ import annotations

import builtins
import contextlib
import hashlib
import importlib.util
import os
import re
import sys
import tempfile
import urllib.request
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import urlparse

import braze

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
ARCHIVE_URL = "https://github.com/{owner}/{name}/zipball/{ref}"
CHUNK = 1 << 20

_directory: str | None = None


def _get_torch_home() -> str:
    cache = os.getenv("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.getenv("TORCH_HOME", os.path.join(cache, "torch")))


def get_dir() -> str:
    return _directory or os.path.join(_get_torch_home(), "hub")


def set_dir(d: Any) -> None:
    global _directory
    _directory = os.path.expanduser(d)


class _NoBar(contextlib.nullcontext[Any]):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(self)

    def update(self, *arguments: Any, **options: Any) -> None:
        """Without tqdm, progress is not shown."""

    close = set_description = write = update


tqdm: Any = importlib.import_module("tqdm").tqdm if importlib.util.find_spec("tqdm") else _NoBar


def download_url_to_file(url: str, dst: Any, hash_prefix: str | None = None, progress: bool = True) -> None:
    """Fetch a file. `dst` appears only once it is whole and its SHA-256 starts with `hash_prefix`."""
    target = Path(dst).expanduser()
    partial, digest = target.with_name(f"{target.name}.{os.urandom(8).hex()}.partial"), hashlib.sha256()
    request = urllib.request.Request(url, headers={"User-Agent": "torch.hub"})
    try:
        with urllib.request.urlopen(request) as response, partial.open("xb") as file:
            size = int(response.headers.get("Content-Length", 0)) or None
            with tqdm(total=size, disable=not progress, unit="B", unit_scale=True, unit_divisor=1024) as bar:
                while chunk := response.read(CHUNK):
                    digest.update(chunk)
                    bar.update(file.write(chunk))
            if size not in (None, file.tell()):
                raise RuntimeError(f"the download of {url} ended after {file.tell()} of {size} bytes")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(f'invalid hash value (expected "{hash_prefix}", got "{digest.hexdigest()}")')
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def load_state_dict_from_url(
    url: str, model_dir: Any = None, map_location: Any = None, progress: bool = True,
    check_hash: bool = False, file_name: str | None = None, weights_only: bool = False,
) -> Any:  # fmt: skip
    """Load a checkpoint, downloading it unless it is cached. Its name may end in `-HASH.ext`."""
    name = file_name or os.path.basename(urlparse(url).path)
    cached = Path(model_dir or Path(get_dir(), "checkpoints"), name)
    cached.parent.mkdir(parents=True, exist_ok=True)
    if not cached.exists():
        print(f'Downloading: "{url}" to {cached}')
        found = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, cached, found[1] if found else None, progress)
    with contextlib.ExitStack() as stack:
        source: Any = cached
        if zipfile.is_zipfile(cached):
            # The oldest are a checkpoint zipped alone. A checkpoint that is itself a zip has several entries.
            archive = stack.enter_context(zipfile.ZipFile(cached))
            source = archive.open(archive.namelist()[0]) if len(archive.namelist()) == 1 else cached
        return braze.load(source, map_location=map_location, weights_only=weights_only)


def _checkout(github: str, force_reload: bool, trust_repo: Any, verbose: bool) -> Path:
    """Return the cached copy of `owner/name[:ref]`. Its code will run, so a new one must be trusted."""
    if (parts := re.fullmatch(r"([\w-]+)/([\w.-]+)(?::(.+))?", github)) is None:
        raise ValueError(f"hub: expected 'owner/name' or 'owner/name:ref', not {github!r}")
    owner, name, ref = parts.groups()
    root = Path(get_dir())
    folders = [root / f"{owner}_{name}_{x.replace('/', '_')}" for x in ([ref] if ref else ["main", "master"])]
    folder = next((folder for folder in folders if folder.is_dir()), folders[0])
    if folder.is_dir() and not force_reload:
        if verbose:
            print(f"Using cache found in {folder}", file=sys.stderr)
        return folder
    if trust_repo is not True and not (trust_repo and (folder.is_dir() or owner == "pytorch")):
        raise RuntimeError(f"hub: {github} would be downloaded and run; pass trust_repo=True to allow that")
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        packed, unpacked = Path(scratch, "packed"), Path(scratch, "unpacked")
        download_url_to_file(
            ARCHIVE_URL.format(owner=owner, name=name, ref=ref or "HEAD"), packed, None, False
        )
        with zipfile.ZipFile(packed) as archive:
            archive.extractall(unpacked)
        if folder.exists():
            folder.rename(Path(scratch, "replaced"))
        next(unpacked.iterdir()).rename(folder)
    return folder


@contextlib.contextmanager
def _configuration(folder: Any) -> Iterator[ModuleType]:
    spec: Any = importlib.util.spec_from_file_location("hubconf", Path(folder, "hubconf.py"))
    module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(folder))
    try:
        spec.loader.exec_module(module)
        yield module
    finally:
        sys.path.remove(str(folder))


def _entry(module: ModuleType, model: str) -> Any:
    if absent := [name for name in getattr(module, "dependencies", ()) if not importlib.util.find_spec(name)]:
        raise RuntimeError(f"Missing dependencies: {', '.join(absent)}")
    if not callable(entry := getattr(module, model, None)):
        raise RuntimeError(f"Cannot find callable {model} in hubconf")
    return entry


def load(
    repo_or_dir: Any, model: str, *args: Any, source: str = "github", trust_repo: Any = "check",
    force_reload: bool = False, verbose: bool = True, skip_validation: bool = False, **kwargs: Any,
) -> Any:  # fmt: skip
    """Call an entry point. GitHub is never asked whether a ref belongs to its owner."""
    if source.lower() not in ("github", "local"):
        raise ValueError(f"hub.load: source is 'github' or 'local', not {source!r}")
    if source.lower() == "github":
        repo_or_dir = _checkout(repo_or_dir, force_reload, trust_repo, verbose)
    with _configuration(repo_or_dir) as module:
        return _entry(module, model)(*args, **kwargs)


def list(
    github: str, force_reload: bool = False, skip_validation: bool = False, trust_repo: Any = "check",
    verbose: bool = True,
) -> builtins.list[str]:  # fmt: skip
    with _configuration(_checkout(github, force_reload, trust_repo, verbose)) as module:
        return [name for name in dir(module) if name[0] != "_" and callable(getattr(module, name))]


def help(
    github: str,
    model: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: Any = "check",
) -> Any:
    with _configuration(_checkout(github, force_reload, trust_repo, True)) as module:
        return _entry(module, model).__doc__

"""Compiled code on disk. It is disposable: whatever cannot be read or written is compiled again."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

DIGEST_BYTES = 32


def directory() -> Path:
    return Path(os.environ.get("BRAZE_CACHE_DIR") or platformdirs.user_cache_dir("braze"))


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def load(key: str) -> bytes | None:
    try:
        stored = (directory() / key).read_bytes()
    except OSError:
        return None
    content = stored[DIGEST_BYTES:]
    return content if stored[:DIGEST_BYTES] == _digest(key, content) else None


def save(key: str, content: bytes) -> None:
    with contextlib.suppress(OSError):
        folder = directory()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(dir=folder, suffix=".partial")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_digest(key, content) + content)
            os.replace(name, folder / key)
        finally:
            Path(name).unlink(missing_ok=True)

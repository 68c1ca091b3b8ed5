"""Bytes on disk, by key. They are disposable: whatever cannot be read or written is made again.

An entry may hold machine code, so it counts only if it belongs to this user, no one else may write it,
and its digest matches. Entries appear whole, by renaming, and processes share the folder without locks.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import tempfile
from pathlib import Path

DIGEST_BYTES = 32
DEFAULT_MEGABYTES = 512
BLOCK_BYTES = 4096
# Every save adds a byte to the ledger for each block. Once it stands for this share of the limit, that
# process makes as much room again, so that a save seldom has to list the folder.
LEDGER, TRIMMED_SHARE = "braze.ledger", 1 / 8
# The folder may be one that the user keeps other files in.
OWN_NAME = re.compile(r"[0-9a-f]{64}(\.\w+\.partial)?")
# Opening a pipe would wait, and a link may lead anywhere.
PLAIN_FILE = os.O_NONBLOCK | os.O_NOFOLLOW


def directory() -> Path:
    if chosen := os.environ.get("BRAZE_CACHE_DIR"):
        return Path(chosen)
    import platformdirs  # Only now, so that a checkout runs where it is not installed.

    return Path(platformdirs.user_cache_dir("braze"))


def limit_bytes() -> int:
    megabytes = os.environ.get("BRAZE_CACHE_MEGABYTES") or str(DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise ValueError(
            f"BRAZE_CACHE_MEGABYTES is {megabytes!r}; it must be a whole number, or 0 for no cache"
        )
    return int(megabytes) << 20


def key_of(*parts: str) -> str:
    """The parts must name all that the content depends on, versions and hardware included."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _blocks(size: int) -> int:
    return size // BLOCK_BYTES + 1


def load(key: str) -> bytes | None:
    limit = limit_bytes()
    try:
        with open(
            directory() / key, "rb", opener=lambda path, flags: os.open(path, flags | PLAIN_FILE)
        ) as file:
            facts = os.fstat(file.fileno())
            private = facts.st_uid == os.geteuid() and not facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
            if not private or not stat.S_ISREG(facts.st_mode) or facts.st_size > limit:
                return None
            digest, content = file.read(DIGEST_BYTES), file.read()
            with contextlib.suppress(OSError):
                os.utime(file.fileno())  # Trimming keeps what was used last.
    except OSError:
        return None
    return content if digest == _digest(key, content) else None


def save(key: str, content: bytes) -> None:
    limit, folder, blocks = limit_bytes(), directory(), _blocks(DIGEST_BYTES + len(content))
    if blocks * BLOCK_BYTES > limit * TRIMMED_SHARE:
        return
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _make_room(folder, blocks, limit // BLOCK_BYTES)
        descriptor, name = tempfile.mkstemp(".partial", f"{key}.", folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_digest(key, content) + content)
            os.replace(name, folder / key)
        finally:
            Path(name).unlink(missing_ok=True)


def _make_room(folder: Path, blocks: int, limit: int) -> None:
    def opener(path: str, flags: int) -> int:
        return os.open(path, flags | PLAIN_FILE, 0o600)

    with open(folder / LEDGER, "ab", buffering=0, opener=opener) as ledger:
        spare = int(limit * TRIMMED_SHARE)
        if not ledger.tell() or ledger.tell() + blocks > spare:
            ledger.truncate(0)
            _trim(folder, limit - spare)
        ledger.write(bytes(blocks))


def _entries(folder: Path) -> list[tuple[int, str, int]]:
    """Return the time of last use, the name and the size of each entry."""
    entries = []
    for name in filter(OWN_NAME.fullmatch, os.listdir(folder)):
        with contextlib.suppress(OSError):  # Another process may be trimming.
            facts = (folder / name).lstat()
            entries.append((facts.st_mtime_ns, name, facts.st_size))
    return entries


def _trim(folder: Path, blocks: int) -> None:
    """Keep the entries used last, up to this many blocks."""
    for _, name, size in sorted(_entries(folder), reverse=True):
        blocks -= _blocks(size)
        if blocks < 0:
            with contextlib.suppress(OSError):
                (folder / name).unlink()


def usage() -> tuple[int, int]:
    """Return the number of entries and their bytes."""
    entries = _entries(directory()) if directory().is_dir() else []
    return len(entries), sum(size for _, _, size in entries)


def clear() -> None:
    """Remove every entry, and nothing else that the folder holds."""
    if directory().is_dir():
        for name in [*(name for _, name, _ in _entries(directory())), LEDGER]:
            (directory() / name).unlink(missing_ok=True)

"""The usual container: a zip file of a pickle, and one entry of raw bytes for each storage."""

from __future__ import annotations

import os
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from braze.core.recording import host_memory
from braze.ir import dtypes

SIGNATURE = b"PK\x03\x04"
MOST_INFLATED_BYTES = 16 << 20
# PyTorch maps a checkpoint into memory on request, which needs each storage aligned in the file.
ALIGNMENT = 64
# A size or an offset from here on takes zip64's wide fields, and its narrow one is filled with ones.
WIDE_FROM, FILLED = 0xFFFFFFFF, 0xFFFFFFFF
ZIP_VERSION, FIRST_DATE = 45, 0x21
LOCAL_HEADER_BYTES = 30
# A larger storage is read straight into its tensor's memory, this much at a time.
CHUNK_BYTES = 1 << 20


def _wide_field(*numbers: int) -> bytes:
    return struct.pack(f"<HH{len(numbers)}Q", 1, 8 * len(numbers), *numbers)


def pieces(entries: Iterable[tuple[str, Any]], checksums: bool) -> Iterator[Any]:
    """Yield a zip file from front to back. Python's `zipfile` goes back to each header, or trusts `seek`."""
    offset, directory = 0, []
    for short_name, data in entries:
        name, size = f"archive/{short_name}".encode(), len(data)
        wide = max(size, offset) >= WIDE_FROM
        checksum, stated = zlib.crc32(data) if checksums else 0, FILLED if wide else size
        common = struct.pack("<5H3IH", ZIP_VERSION, 0, 0, 0, FIRST_DATE, checksum, stated, stated, len(name))
        extra = _wide_field(size, size) * wide
        padding = -(offset + LOCAL_HEADER_BYTES + len(name) + len(extra) + 4) % ALIGNMENT
        extra += struct.pack("<2sH", b"FB", padding) + bytes(padding)
        yield (header := SIGNATURE + common + struct.pack("<H", len(extra)) + name + extra)
        yield data
        extra = _wide_field(size, size, offset) * wide
        place = struct.pack("<4H2I", len(extra), 0, 0, 0, 0, FILLED if wide else offset)
        directory.append(b"PK\x01\x02" + struct.pack("<H", ZIP_VERSION) + common + place + name + extra)
        offset += len(header) + size
    yield (listing := b"".join(directory))
    count, size = len(directory), len(listing)
    yield struct.pack(
        "<4sQ2H2I4Q", b"PK\x06\x06", 44, ZIP_VERSION, ZIP_VERSION, 0, 0, count, count, size, offset
    )
    yield struct.pack("<4sIQI", b"PK\x06\x07", 0, offset + size, 1)
    count = min(count, 0xFFFF)
    yield struct.pack(
        "<4s4H2IH", b"PK\x05\x06", 0, 0, count, count, min(size, FILLED), min(offset, FILLED), 0
    )


class ZipContents:
    """A file that starts as a zip file does."""

    def __init__(self, file: IO[bytes], maps: bool = False) -> None:
        start = file.tell()
        length = file.seek(0, os.SEEK_END) - start
        # A private mapping: writes to it stay in this process.
        self.mapped = np.memmap(file, np.uint8, "c") if maps else None
        try:
            self.archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, OSError, ValueError):
            raise RuntimeError("it is truncated or corrupted: the zip file's directory is missing") from None
        entries, names = self.archive.infolist(), self.archive.namelist()
        if sum(entry.compress_size for entry in entries) > length:
            raise RuntimeError(f"it is corrupted: its entries claim more than its {length} bytes")
        # As in PyTorch. The other methods can inflate without limit.
        if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
            raise RuntimeError("it is corrupted, or compressed by a method other than deflate")
        if not any(entry.CRC for entry in entries):
            for entry in entries:
                del entry.CRC  # It was saved with checksums off, and `zipfile` checks only those it has.
        pickles = [name for name in names if name.partition("/")[2] == "data.pkl"]
        if not pickles:
            raise RuntimeError("it is a zip file with no data.pkl, so not a checkpoint")
        self.folder = pickles[0].removesuffix("data.pkl")
        if self.folder + "constants.pkl" in names:
            raise NotImplementedError("it is a TorchScript archive, which braze does not support")
        self.swapped = self.folder + "byteorder" in names and self._small_entry("byteorder") == b"big"
        self.pickled = self._small_entry("data.pkl")

    def _small_entry(self, name: str) -> bytes:
        entry = self.archive.getinfo(self.folder + name)
        if entry.file_size > max(MOST_INFLATED_BYTES, 100 * entry.compress_size):
            raise RuntimeError(f"{name} would inflate from {entry.compress_size} to {entry.file_size} bytes")
        return self.archive.read(entry)

    def storage(self, key: Any, dtype: dtypes.dtype, count: int) -> Any:
        entry = self.archive.getinfo(f"{self.folder}data/{key}")
        if count * dtype.itemsize != entry.file_size:
            raise RuntimeError(
                f"storage {key} claims {count} elements of {dtype} but has {entry.file_size} bytes"
            )
        if self.mapped is not None and entry.compress_type == zipfile.ZIP_STORED:
            header_end = entry.header_offset + LOCAL_HEADER_BYTES
            start = header_end + sum(struct.unpack_from("<2H", self.mapped.data, header_end - 4))
            return self.mapped[start : start + entry.file_size]
        if entry.file_size <= CHUNK_BYTES or entry.file_size > 100 * entry.compress_size:
            return self.archive.read(entry)
        room = host_memory.blank_bytes(entry.file_size)
        source: Any
        with self.archive.open(entry) as source:
            filled = sum(source.readinto(room[x : x + CHUNK_BYTES]) for x in range(0, len(room), CHUNK_BYTES))
        return room[:filled]

    def finish(self) -> None:
        self.archive.close()

"""Edits saved files."""

import re
from pathlib import Path


def _data_start(data: bytes) -> int:
    return 8 + int.from_bytes(data[:8], "little")


def without_checksums(path: Path) -> bytes:
    """The file's bytes, as release 0.1 would have written them."""
    data = path.read_bytes()
    start = _data_start(data)
    header, count = re.subn(rb',\\"checksum\\":\\"[0-9a-f]{16}\\"', b"", data[:start])
    assert count > 0
    return header.ljust(start) + data[start:]


def flip_bit(path: Path, place: int) -> None:
    """Of the byte at this index of the file's data."""
    data = bytearray(path.read_bytes())
    data[place if place < 0 else _data_start(data) + place] ^= 1
    path.unlink()  # a mapping keeps the old file
    path.write_bytes(data)

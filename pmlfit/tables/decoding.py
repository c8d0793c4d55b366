"""Read a file or standard input as bytes, and transcode text to UTF-8."""

import gzip
import io
import os
import re
import sys
import zlib

from pmlfit.errors import InputError, Option

MAX_BYTES = 10**9
CHUNK_BYTES = 2**24  # read(n) allocates n bytes, so a stream of unknown size is read in chunks
GZIP_MAGIC = b"\x1f\x8b"
NUL_PADDING = re.compile(rb"(?m)^\0+|(?<!\0)\0++(?=[\t;,]|$)")  # of instruments' fixed-size fields


def read_bytes(path: str) -> bytes:
    """Return a file's content, decompressed if it is gzip. The path "-" is standard input."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            content = _read_stream(file, path, os.fstat(file.fileno()).st_size)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    if not content.startswith(GZIP_MAGIC):
        return content
    try:
        return _read_stream(gzip.GzipFile(fileobj=io.BytesIO(content)), path)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} can't be decompressed ({error}). Copy it again.") from None


def _read_stream(stream: io.BufferedIOBase, path: str, expected_size: int = 0) -> bytes:
    chunks: list[bytes] = []
    while max(expected_size, sum(map(len, chunks))) <= MAX_BYTES:
        chunks.append(stream.read(expected_size if expected_size and not chunks else CHUNK_BYTES))
        if not chunks[-1]:
            return b"".join(chunks[:-1])  # a single chunk isn't copied
    raise InputError(f"{path} is over the limit of {MAX_BYTES // 10**6:,} MB. Split it.")


def transcode_to_utf8(content: bytes, encoding: str | None) -> bytes:
    """Return `content` in UTF-8, with LF line endings and without NUL padding."""
    if encoding is not None or not content.isascii():
        content = _decode_text(content, encoding).removeprefix("\ufeff").encode(errors="replace")
    if b"\r" in content:
        # On Windows, Python's csv module writes CR CR LF unless the file has newline="".
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return NUL_PADDING.sub(b"", content) if b"\0" in content else content


def _decode_text(content: bytes, encoding: str | None) -> str:
    if encoding is None:
        from bs4 import UnicodeDammit

        return UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    try:
        return content.decode(encoding)
    except (LookupError, ValueError) as error:
        raise InputError(
            Option("encoding", encoding), f" failed ({error}). Name another."
        ) from None

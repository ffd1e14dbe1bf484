"""Zstandard compression of frames."""

from collections.abc import Buffer

import zstandard

_COMPRESSION_LEVEL = 1


def compress_zstd(data: Buffer) -> bytes:
    """Return `data` as one zstd frame."""
    return zstandard.compress(memoryview(data), level=_COMPRESSION_LEVEL)


def decompress_zstd(data: Buffer) -> bytes:
    """Return the contents of the zstd frame `data`, or raise ValueError if it is corrupt.

    Streaming makes memory follow the actual contents, and not the size in the frame's header.
    """
    try:
        return zstandard.ZstdDecompressor().decompressobj().decompress(memoryview(data))
    except zstandard.ZstdError as error:
        raise ValueError(f"corrupt zstd frame of {memoryview(data).nbytes} bytes: {error}") from None

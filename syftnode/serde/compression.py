"""Optional compression of whole frames. Decompression stops at a limit, however small the frame."""

from typing import Protocol

from syftnode.protocol.errors import LimitError


class Compression(Protocol):
    def compress(self, data: bytes) -> bytes: ...

    def decompress(self, data: bytes, limit: int | None) -> bytes: ...


def _too_large(limit: int) -> LimitError:
    return LimitError(f"a frame grows past the limit of {limit:,} bytes when it is decompressed; send data in chunks")


class Lz4:
    def __init__(self) -> None:
        import lz4.frame

        self._lz4 = lz4.frame

    def compress(self, data: bytes) -> bytes:
        return self._lz4.compress(data)

    def decompress(self, data: bytes, limit: int | None) -> bytes:
        decompressor = self._lz4.LZ4FrameDecompressor()
        result = decompressor.decompress(data, max_length=-1 if limit is None else limit + 1)
        if limit is not None and len(result) > limit:
            raise _too_large(limit)
        if not decompressor.eof or decompressor.unused_data:
            raise ValueError("not exactly one lz4 frame")
        return result


class Zstd:
    def __init__(self) -> None:
        import zstandard

        self._zstd = zstandard

    def compress(self, data: bytes) -> bytes:
        return self._zstd.ZstdCompressor(level=1).compress(data)

    def decompress(self, data: bytes, limit: int | None) -> bytes:
        decompressor, stated = self._zstd.ZstdDecompressor(), self._zstd.frame_content_size(data)
        if limit is not None:
            # A streaming compressor states no size, so its frame is measured first.
            if stated > limit or (stated < 0 and len(decompressor.stream_reader(data).read(limit + 1)) > limit):
                raise _too_large(limit)
            if stated > 0:
                return decompressor.decompress(data, allow_extra_data=False)
        stream = decompressor.decompressobj()  # Unlike the call above, it does not allocate what the frame claims.
        result = stream.decompress(data)
        if not stream.eof or stream.unused_data:
            raise ValueError("not exactly one zstd frame")
        return result


COMPRESSIONS: dict[str, type[Compression]] = {"lz4": Lz4, "zstd": Zstd}

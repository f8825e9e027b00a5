"""mtrain's feature file, read as docs/features.md describes it."""

import ctypes
import struct
from types import SimpleNamespace

import numpy as np

HEADER = struct.Struct("<8sIHH4I4Q")
FIELDS = "magic version type compressed height width channels rows index_bytes hash done stamp"


def header_of(path):
    with path.open("rb") as file:
        start = file.read(HEADER.size).ljust(HEADER.size, b"\0")
    return SimpleNamespace(**dict(zip(FIELDS.split(), HEADER.unpack(start), strict=True)))


def unpack(frame, size):
    out, length = ctypes.create_string_buffer(size), ctypes.c_size_t
    assert (
        ctypes.CDLL("libzstd.so.1").ZSTD_decompress(out, length(size), frame, length(len(frame)))
        == size
    )
    return out.raw


def read_features(path):
    file, data = header_of(path), path.read_bytes()
    assert (file.magic, file.version, file.done) == (b"\x89MTFEAT\n", 1, file.rows)
    end = HEADER.size + file.index_bytes
    file.ids = np.frombuffer(data, "<i8", file.rows, HEADER.size).tolist()
    file.recipe, *file.names = data[HEADER.size + 8 * file.rows : end - 1].decode().split("\0")
    rows = data[-(-(end + 8 * file.rows * file.compressed) // 4096) * 4096 :]
    dtype = np.dtype(["<f4", "<f2", "<u2"][file.type])
    if file.compressed:
        ends = np.frombuffer(data, "<u8", file.rows, end).tolist()
        size = file.height * file.width * file.channels * dtype.itemsize
        rows = b"".join(unpack(rows[a:b], size) for a, b in zip([0, *ends], ends, strict=False))
    values = np.frombuffer(rows, dtype).reshape(file.rows, file.height, file.width, file.channels)
    file.values = (values.astype("<u4") << 16).view("<f4") if file.type == 2 else values
    return file

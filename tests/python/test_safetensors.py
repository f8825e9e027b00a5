"""Our safetensors reader and writer against the reference package."""

import gzip
import json
import struct

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file


@pytest.fixture
def copy(tool, tmp_path):
    """Copies tmp_path/in to tmp_path/out through our reader and writer."""
    run = tool("safetensors_copy")
    return lambda *keys, status=0: run(tmp_path / "in", tmp_path / "out", *keys, status=status)


def raw_file(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(**changes):
    return {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes


def test_values_and_metadata_survive_both_ways(copy, tmp_path):
    generator = torch.Generator().manual_seed(0)
    every_pattern = torch.arange(-(2**15), 2**15).to(torch.int16)
    floats = {
        "conv.weight": torch.randn(4, 3, 7, 7, generator=generator),
        "double": torch.randn(5001, dtype=torch.float64, generator=generator),
        "half": every_pattern.clone().view(torch.float16),
        "brain": every_pattern.clone().view(torch.bfloat16),
        "scalar": torch.tensor(3.5),
        "empty": torch.zeros(3, 0),
        'odd "name"\\\n猫😀': torch.ones([1] * 8),
    }
    kinds = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
    kinds += [torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.complex64]
    others = {str(kind): torch.ones(3).to(kind) for kind in kinds}
    metadata = {"config": '[a]\nb = "c\\d"\t\x1b猫', "": ""}
    save_file(floats | others, tmp_path / "in", metadata)

    listing = copy(*metadata, "absent").stdout.splitlines()
    with safe_open(tmp_path / "in", "pt") as file:
        assert listing == [
            f"{file.get_slice(name).get_dtype()} {tensor.numel()}"
            for name, tensor in sorted((floats | others).items())
        ]
    expected = {name: tensor.float() for name, tensor in floats.items()}
    torch.testing.assert_close(
        load_file(tmp_path / "out"), expected, rtol=0, atol=0, equal_nan=True
    )
    with safe_open(tmp_path / "out", "pt") as file:
        assert file.metadata() == metadata


@pytest.mark.parametrize("length", range(9))
def test_written_bytes_are_the_packages(copy, tmp_path, length):
    tensors = {"a" * length: torch.arange(6.0).view(2, 3), "b": torch.ones(1)} if length else {}
    save_file(tensors, tmp_path / "in")
    copy()
    assert (tmp_path / "out").read_bytes() == (tmp_path / "in").read_bytes()


@pytest.mark.parametrize("length", [0x0280, 0x6428, 0x017D, 0x8B1F, 0x227B])
def test_a_header_length_is_not_taken_for_a_signature(copy, tmp_path, length):
    header = json.dumps({"__metadata__": None, "a": entry(extra={"shape": [1]})}, indent=1)
    (tmp_path / "in").write_bytes(raw_file(header.encode().ljust(length), bytes(8)))
    assert copy().stdout == "F32 2\n"


BAD_HEADERS = [
    ({"a": entry(dtype="F31")}, "tensor 'a': unknown dtype 'F31'"),
    ({"a": entry(dtype=["F32"])}, "dtype is not a string"),
    ({"a": entry(shape=[3])}, "needs 12 bytes, but data_offsets give 8"),
    ({"a": entry(shape=[-2])}, "shape must list whole numbers"),
    ({"a": entry(shape=2)}, "shape must list whole numbers"),
    ({"a": entry(shape=[[2]])}, "shape must list whole numbers"),
    ({"a": entry(shape=[2**62 + 1, 2])}, "too large"),
    ({"a": entry(shape=[1] * 8 + [2])}, "limit of 8 dimensions"),
    ({"a": entry(data_offsets=[8, 0])}, "a start and an end"),
    ({"a": entry(data_offsets=[0, 4, 8])}, "a start and an end"),
    ({"a": entry(data_offsets=[0, 2**64 + 8])}, "data_offsets must list whole numbers"),
    ({"a": entry(data_offsets=[4, 12])}, "'a': its data follows a gap"),
    ({"a": entry(), "b": entry()}, "'b': its data overlaps"),
    ({"a": entry(shape=[1], data_offsets=[0, 4])}, "4 stray bytes"),
    ({"a": entry(shape=[2**40], data_offsets=[0, 2**42])}, "cut short in tensor 'a'"),
    ({"a": {"dtype": "F32", "shape": [2]}}, "data_offsets is missing"),
    ({"a": [1]}, "tensor 'a': expected an object"),
    ({"a\0": entry()}, "NUL"),
    ({"__metadata__": {"a": 1}}, "must map names to strings"),
    (b'{"a": {"dtype": "F32", "dtype": "F32"}}', "dtype is given twice"),
    (
        b'{"a": %b, "a": %b}'
        % (
            json.dumps(entry(shape=[0], data_offsets=[0, 0])).encode(),
            json.dumps(entry()).encode(),
        ),
        "'a' is given twice",
    ),
    (b'{"a" 1}', "not valid JSON"),
]


@pytest.mark.parametrize(("header", "cause"), BAD_HEADERS, ids=[case[1] for case in BAD_HEADERS])
def test_bad_headers(copy, tmp_path, header, cause):
    (tmp_path / "in").write_bytes(raw_file(header, bytes(8)))
    message = copy(status=2).stderr
    assert str(tmp_path / "in") in message and cause in message


OTHER_FILES = {
    "ONNX": b"\x08\x08\x12\x07pytorch" + bytes(64),
    "Darknet": struct.pack("<3iq", 0, 2, 0, 32013312) + bytes(64),
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(64),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "HTML page": b"\n<!DOCTYPE html><html></html>",
    "gzip": gzip.compress(b"weights"),
    "JSON text": b'{"weight_map": {}}',
    "no header": bytes(64),
    "the limit is 100 MB": struct.pack("<Q", 2**63) + b"{}",
}


@pytest.mark.parametrize("kind", OTHER_FILES)
def test_other_files_are_named(copy, tmp_path, kind):
    (tmp_path / "in").write_bytes(OTHER_FILES[kind])
    assert kind in copy(status=2).stderr

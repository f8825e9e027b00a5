"""Our readers of .pth and .pkl files against what PyTorch, NumPy and pickle write."""

import argparse
import collections
import io
import os
import pickle
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

SAMPLES = Path(__file__).resolve().parents[1] / "fuzz" / "pickle"
LAYOUTS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


@pytest.fixture
def read(tool, tmp_path):
    """The floating-point tensors that mtrain finds in these bytes, or with a status its message."""

    def run(data, status=0):
        (tmp_path / "in").write_bytes(data)
        log = tool("safetensors_copy")(tmp_path / "in", tmp_path / "out", status=status).stderr
        if not status:
            return load_file(tmp_path / "out")
        assert str(tmp_path / "in") in log
        return log

    return run


def saved(value, zipped=True, **options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=zipped, **options)
    return file.getvalue()


def assert_same(found, expected):
    floats = {
        name: torch.tensor(t.astype(np.float32))
        if isinstance(t, np.ndarray)
        else t.detach().float()
        for name, t in expected.items()
    }
    torch.testing.assert_close(found, floats, rtol=0, atol=0)


def rezipped(data, change=lambda _, contents: contents, **options):
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out, "w", **options) as new:
        for name in old.namelist():
            contents = change(name.split("/", 1)[1], old.read(name))
            if contents is not None:
                new.writestr(name, contents)
    return out.getvalue()


@pytest.fixture(scope="module")
def tensors():
    generator = torch.Generator().manual_seed(0)
    shared, filters = (
        torch.randn(24, generator=generator),
        torch.randn(4, 3, 2, 5, generator=generator),
    )
    annotated, noted = torch.nn.Parameter(shared[:3].clone()), shared[3:5].clone()
    annotated.note = noted.note = "kept as state"
    return {
        "strides (1, 2)": shared[:6].view(3, 2).t(),
        "from element 4": shared[4:10],
        "every third": shared[1::3],
        "channels last": filters.contiguous(memory_format=torch.channels_last),
        "expanded": shared[:3].expand(4, 3),
        "parameter": torch.nn.Parameter(filters),
        "parameter with state": annotated,
        "tensor with state": noted,
        "half": filters.half()[1:, :, 1],
        "brain": filters.bfloat16().transpose(0, 3),
        "double": filters.double(),
        "scalar": torch.tensor(3.5),
        "empty": torch.zeros(3, 0),
        "猫": torch.ones([1] * 8),
    }


@LAYOUTS
@pytest.mark.parametrize("protocol", [1, 2, 4, 5])
def test_views_parameters_and_types(read, tensors, zipped, protocol):
    others = {str(t): torch.ones(3, dtype=t) for t in (torch.int64, torch.bool, torch.complex128)}
    assert_same(read(saved(others | tensors, zipped, pickle_protocol=protocol)), tensors)


def test_archives_as_other_tools_leave_them(read, tensors, monkeypatch):
    assert_same(read(rezipped(saved(tensors), compression=zipfile.ZIP_DEFLATED)), tensors)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    large = rezipped(saved(tensors))
    assert b"PK\6\6" in large
    assert_same(read(large), tensors)


def test_an_archive_without_checksums(read, tensors):
    torch.serialization.set_crc32_options(False)
    try:
        data = saved(tensors)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same(read(data), tensors)


def test_an_archive_from_a_big_endian_machine(read):
    def swap(name, contents):
        if name.startswith("data/"):
            return np.frombuffer(contents, "<f4").astype(">f4").tobytes()
        return b"big" if name == "byteorder" else contents

    data = rezipped(saved({"a": torch.arange(6.0)}), swap)
    assert_same(read(data), torch.load(io.BytesIO(data)))


def tarred(values):
    """The layout of the first ResNet downloads, which PyTorch still reads but no longer writes."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return "22" if value is values else None

    def dumps(*records):
        return b"".join(pickle.dumps(record, 2) for record in records)

    state = io.BytesIO()
    Pickler(state, 2).dump(collections.OrderedDict(a=values))
    members = {
        "sys_info": dumps({}),
        "pickle": state.getvalue(),
        "tensors": dumps(1, (22, 11, torch.FloatTensor))
        + struct.pack("<2i5q", 2, 7, 2, 2, 1, 2, 1),
        "storages": dumps(1, (11, "cpu", torch.FloatStorage))
        + struct.pack(f"<q{len(values)}f", len(values), *values)
        + dumps([]),
    }
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(contents), 0.5
            archive.addfile(member, io.BytesIO(contents))
    return out.getvalue()


def test_the_tar_layout(read, tmp_path):
    found = read(tarred([0.0, 1.0, 2.0, 3.0, 4.0]))
    assert found["a"].tolist() == [[1, 3], [2, 4]]
    assert_same(found, torch.load(tmp_path / "in", weights_only=False))


@pytest.mark.parametrize("protocol", range(6))
def test_numpy_arrays(read, protocol):
    random = np.random.default_rng(0)
    block = random.normal(size=(4, 3, 50)).astype(np.float32)
    arrays = {
        "plain": block,
        "again": block,
        "fortran": np.asfortranarray(block),
        "permuted": block.transpose(1, 0, 2),
        "sliced": block[::2, :, 1::7],
        "big-endian": block.astype(">f8"),
        "half": block.astype(np.float16),
        "escapes": np.frombuffer(b"\\u00\n\r\x1a?\\\\u?\0'\"?", np.float32),
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 4), np.float32),
        "猫": np.ones(1),
    }
    others = [np.int64(3), np.array([None]), np.array(["a"]), np.arange(3), -1.5e300, float("inf")]
    others += [float("nan"), 2**70, -(2**40), True, None, {1}, frozenset("a"), b"", bytearray(b"a")]
    data = pickle.dumps({"model": arrays, **{f"{i}": o for i, o in enumerate(others)}}, protocol)
    expected = {f"model.{name}": array for name, array in arrays.items()}
    assert_same(read(data), expected)


@pytest.mark.parametrize("protocol", range(3))
def test_pickles_of_python_2(read, protocol):
    data = (SAMPLES / f"python2-protocol{protocol}.pkl").read_bytes()
    expected = {
        "blobs.conv1_w": np.arange(-3.0, 3).reshape(2, 3) / 3,
        "ordered.quotes": np.frombuffer(b"'\"\\?\n\t\r?", np.float32),
    }
    assert_same(read(data), expected)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.BatchNorm2d(4))

    def forward(self, x):
        return self.layers(x)


def floats_of(module, prefix=""):
    return {prefix + n: t for n, t in module.state_dict().items() if t.is_floating_point()}


@LAYOUTS
def test_a_training_checkpoint_with_other_objects(read, zipped):
    model = Network()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(2, 3, 2, 2)).sum().backward()
    optimizer.step()
    settings = argparse.Namespace(out=Path("runs"), device=torch.device("cpu"), dtype=torch.half)
    settings.parent = settings
    checkpoint = {
        "args": settings,
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [1]).state_dict(),
        "history": collections.defaultdict(list, loss=collections.deque([1.0])),
        "random": np.random.RandomState(0).get_state(),
    }
    assert_same(read(saved(checkpoint, zipped)), floats_of(model, "model."))
    assert_same(read(saved((model.state_dict(), 3), zipped)), floats_of(model, "0."))


@LAYOUTS
def test_a_whole_module(read, zipped):
    model = Network()
    assert_same(read(saved(model, zipped)), floats_of(model))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript(read):
    model = Network()
    assert_same(read(torch.jit._script.script(model).save_to_buffer()), floats_of(model))


def test_a_pickle_that_would_run_a_command_runs_nothing(read, tmp_path):
    trace = tmp_path / "trace"

    class Trap:
        def __reduce__(self):
            return os.system, (f"touch '{trace}'",)

    weights = {"a": np.ones(2, np.float32)}
    files = [pickle.dumps(weights | {"trap": Trap()}, protocol) for protocol in (0, 2, 5)]
    files += [saved({"a": torch.ones(2), "trap": Trap()}, zipped) for zipped in (True, False)]
    for data in files:
        assert_same(read(data), weights)
    assert not trace.exists()
    pickle.loads(files[0])
    assert trace.exists()


@pytest.mark.parametrize("kind", ["zip", "legacy", "tar", "pickle"])
def test_a_file_cut_to_half(read, kind):
    data = {
        "zip": saved({"a": torch.ones(9000)}),
        "legacy": saved({"a": torch.ones(9000)}, zipped=False),
        "tar": tarred([1.0] * 9000),
        "pickle": pickle.dumps({"a": np.ones(9000)}),
    }[kind]
    message = read(data[: len(data) // 2], status=2)
    assert "cut short" in message and "byte" in message


def test_damaged_archives(read):
    data = saved({"a": torch.full([64], 1.5)})
    flipped = data.replace(struct.pack("<2f", 1.5, 1.5), struct.pack("<2f", 1.5, 2.5), 1)
    assert "data/0: CRC error" in read(flipped, status=2)
    short = rezipped(data, lambda name, contents: contents[:-4] if name == "data/0" else contents)
    assert "tensor 'a': its shape, strides and offset reach outside" in read(short, status=2)
    absent = rezipped(data, lambda name, contents: None if name == "data/0" else contents)
    assert "tensor 'a': its storage is not in the file" in read(absent, status=2)
    other = rezipped(data, lambda name, contents: None if name == "data.pkl" else contents)
    assert "not one from torch.save" in read(other, status=2)


BAD_PICKLES = {
    "protocol 6": b"\x80\x06N.",
    "byte 2: the pickle is damaged: an opcode": b"\x80\x02\xff.",
    "stack runs out": b"\x80\x02N(R.",
    "memo lacks": b"\x80\x02h\x05.",
    "memo has a gap": b"\x80\x02Nr\xff\xff\xff\x7f.",
    "cut short": b"\x80\x04\x8e" + struct.pack("<Q", 2**63),
    "limit of 4096 levels": b"\x80\x02" + b"(" * 5000,
    "limit of 256 levels": b"\x80\x02"
    + b"}U\x01a}U\x08_modules" * 100
    + b"}U\x08_modules" * 99
    + b"N"
    + b"s" * 299
    + b".",
    "limit of 30000000 values": b"\x80\x02ccollections\nOrderedDict\nq\x00(NN\x86"
    + b"2" * 10000
    + b"l\x85q\x01"
    + b"h\x00h\x01R" * 2000,
    "'a.b' is given twice": pickle.dumps({"a.b": np.ones(1), "a": {"b": np.ones(1)}}),
    "write it with torch.save": pickle.dumps({"a": torch.ones(1)}),
    "kept outside": pickle.dumps({"a": np.ones(1)}, 5, buffer_callback=lambda _: False),
}


@pytest.mark.parametrize("cause", BAD_PICKLES)
def test_bad_pickles(read, cause):
    assert cause in read(BAD_PICKLES[cause], status=2)

"""Features as NumPy and h5py write them, seen through `mtrain extract --features`."""

import json
import subprocess

import h5py
import numpy as np
import pytest
from conftest import ROOT
from feature_files import read_features
from harness.page_cache import cached_bytes, evict

IDS = [9, 25, 30, 34, 581921]
NAMES = [f"COCO_train2014_{id_:012}.jpg" for id_ in IDS]
GRID = np.random.default_rng(0).normal(size=(5, 3, 3, 20)).astype(np.float32).clip(0)
NCHW = np.ascontiguousarray(GRID.transpose(0, 3, 1, 2))


@pytest.fixture
def convert(mtrain, tmp_path):
    def run(*words, status=0):
        out = tmp_path / "out.features"
        out.unlink(missing_ok=True)
        result = mtrain("extract", "--out", out, "--features", *words, status=status, cwd=tmp_path)
        assert not list(tmp_path.glob("*.partial"))
        assert out.exists() == (status == 0)
        return result.stderr if status else read_features(out)

    return run


@pytest.fixture
def hdf5(mtrain, tmp_path):
    """Writes a file with the names beside it."""

    def write(options=None, file_options=None, **arrays):
        with h5py.File(tmp_path / "trainset.hdf5", "w", **(file_options or {})) as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=array, **(options or {}))
        (tmp_path / "trainset.txt").write_text("\n".join(NAMES) + "\n")
        return tmp_path / "trainset.hdf5"

    if b"built without HDF5" in mtrain.program.read_bytes():
        pytest.skip("this build has no HDF5")
    return write


def table(folder, array, name="f"):
    np.save(folder / f"{name}.npy", array)
    (folder / f"{name}.txt").write_text("\n".join(NAMES[: len(array)]))
    return folder / f"{name}.npy"


def per_image(folder, arrays, **others):
    folder.mkdir()
    for name, array in zip(NAMES, arrays, strict=True):
        np.savez_compressed(folder / f"{name}.npz", x=array, **others)
    return folder


def cut(path, missing):
    path.write_bytes(path.read_bytes()[:-missing])
    return path


@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<f8", ">f2", ">f4"])
@pytest.mark.parametrize("array", [GRID, NCHW, np.asfortranarray(NCHW)], ids=["nhwc", "nchw", "f"])
def test_npy_in_any_type_and_order(convert, tmp_path, array, dtype):
    found = convert(table(tmp_path, array.astype(dtype)))
    assert (found.names, found.ids, found.recipe) == (NAMES, IDS, "")
    assert np.array_equal(found.values, GRID.astype(dtype))


@pytest.mark.parametrize(
    ("stored", "layout", "read"),
    [
        ((20,), "auto", (1, 1, 20)),
        ((20, 1, 1), "auto", (1, 1, 20)),
        ((1, 1, 20), "auto", (1, 1, 20)),
        ((6, 20), "auto", (6, 1, 20)),
        ((20, 6), "nchw", (6, 1, 20)),
        ((20, 6), "nhwc", (20, 1, 6)),
        ((20, 2, 3), "auto", (2, 3, 20)),
        ((2, 3, 20), "auto", (2, 3, 20)),
        ((2, 7, 7), "auto", (7, 7, 2)),
        ((1, 20, 3, 3), "auto", (3, 3, 20)),
    ],
)
def test_where_the_channels_are(convert, tmp_path, stored, layout, read):
    array = np.arange(5 * np.prod(stored), dtype=np.float32).reshape(5, *stored)
    found = convert(table(tmp_path, array), "--set", f"data.features_layout={layout}")
    if stored[-1] != read[-1]:
        array = array.reshape(5, read[-1], -1).transpose(0, 2, 1)
    assert np.array_equal(found.values, array.reshape(5, *read))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_names_as_windows_saves_them(convert, tmp_path, encoding):
    path = table(tmp_path, GRID)
    lines = "".join(f'"bilder ö\\{name}" \r\n' for name in NAMES) + "\r\n"
    path.with_suffix(".txt").write_bytes(lines.encode(encoding))
    found = convert(path)
    assert (found.names, found.ids) == ([f"bilder ö/{name}" for name in NAMES], IDS)


@pytest.mark.parametrize("listed", [NAMES, np.array(NAMES, "S"), IDS, np.array([IDS], "f8").T])
def test_names_in_an_array(convert, tmp_path, listed):
    np.save(tmp_path / "f.npy", GRID)
    np.save(tmp_path / "f_ids.npy", listed)
    assert convert("f.npy").ids == IDS


@pytest.mark.parametrize("budget", ["auto", "0"])
def test_a_file_for_each_image(convert, tmp_path, budget):
    folder = per_image(tmp_path / "train", NCHW, bbox=np.zeros((9, 4)))
    (folder / f"{NAMES[4]}.npz").unlink()
    (folder / "more").mkdir()
    np.save(folder / "more" / "581921.npy", GRID[4])
    found = convert(f"{folder}/", "--set", f"data.features_mb={budget}")
    assert found.ids == IDS
    assert np.array_equal(found.values, GRID)


@pytest.mark.parametrize(
    "options",
    [{}, {"chunks": (1, 20, 3, 3)}, {"chunks": (2, 7, 2, 3), "compression": 4, "shuffle": True}],
)
@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4"])
def test_hdf5_plain_or_in_chunks(convert, hdf5, options, dtype):
    path = hdf5(options, {"userblock_size": 512}, features=NCHW.astype(dtype))
    found = convert(path, "--set", "data.features_mb=0.002")
    assert found.names == NAMES
    assert np.array_equal(found.values, GRID.astype(dtype))


def test_the_arrays_of_vqa_pytorch(convert, hdf5):
    path = hdf5(att=NCHW, noatt=GRID[:, 0, 0])
    assert np.array_equal(convert(path).values, GRID)
    assert np.array_equal(convert(path, "--pooled").values, GRID[:, :1, :1])
    averaged = convert(path, "--pooled", "--set", "data.features_array=att")
    np.testing.assert_allclose(averaged.values[:, 0, 0], GRID.mean((1, 2), "f8"), rtol=1e-6)


@pytest.mark.parametrize("listed", [NAMES, np.array(NAMES, "S"), np.array(IDS, "i4")])
def test_names_within_hdf5(convert, hdf5, listed):
    path = hdf5(features=GRID, ids=listed)
    path.with_suffix(".txt").unlink()
    assert convert(path).ids == IDS


def test_an_array_in_a_group_or_in_another_file(convert, hdf5, tmp_path):
    path = hdf5(**{"train/grid": GRID, "filler": np.ones((5, 4000), "f4")})
    assert np.array_equal(convert(path, "--set", "data.features_array=train/grid").values, GRID)
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["att"] = h5py.ExternalLink(path.name, "train/grid")
        file["ids"], file["filler"] = IDS, np.zeros((5, 4000), "f4")
    assert np.array_equal(convert("link.h5").values, GRID)


def test_libhdf5_is_not_loaded_at_the_start(mtrain):
    libraries = subprocess.check_output(["ldd", mtrain.program], text=True)
    assert "libzstd" in libraries
    assert "hdf5" not in libraries


def test_fp16_rounds_as_numpy_does(convert, tmp_path):
    halves = np.arange(0x7C00, dtype="u2").view("f2").astype("f4")
    ties = (halves[1:] + halves[:-1]) / 2
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), [65519]])
    values = np.stack([values, -values]).astype("f4")
    found = convert(table(tmp_path, values), "--type", "fp16").values[:, 0, 0]
    assert found.tobytes() == values.astype("f2").tobytes()
    again = convert(table(tmp_path, found)).values[:, 0, 0]
    assert again.tobytes() == found.astype("f4").tobytes()


@pytest.mark.parametrize("budget", ["auto", "0.002", "0"])
@pytest.mark.parametrize("compress", [[], ["--compress"]])
@pytest.mark.parametrize("type_", ["fp32", "fp16", "bf16"])
def test_our_file_gives_back_what_it_took(convert, tmp_path, type_, compress, budget):
    exact = np.round(GRID * 16) / 16
    first = convert(table(tmp_path, exact), "--type", type_, *compress)
    assert np.array_equal(first.values, exact)
    own = (tmp_path / "out.features").rename(tmp_path / "own.features")
    second = convert(own, "--set", f"data.features_mb={budget}")
    assert (second.names, second.ids) == (NAMES, IDS)
    assert np.array_equal(second.values, exact)


@pytest.mark.parametrize("kind", ["npy", "npz", "hdf5", "chunks"])
def test_other_formats_keep_to_the_budget(convert, hdf5, tmp_path, kind):
    array = np.ones((100, 30001), "f4")
    (tmp_path / "npz").mkdir()
    if kind == "npz":
        for number, row in enumerate(array):
            np.savez(tmp_path / "npz" / f"{number}.npz", row)
        path = tmp_path / "npz"
    elif kind == "npy":
        path = table(tmp_path, array)
        np.savetxt(path.with_suffix(".txt"), range(100), "%d")
    else:
        path = hdf5({"chunks": (1, 30001)} if kind == "chunks" else {}, att=array)
        np.savetxt(path.with_suffix(".txt"), range(100), "%d")
    files = list(path.iterdir()) if path.is_dir() else [path]
    for file in files:
        evict(file)
    if any(map(cached_bytes, files)):
        pytest.skip("the folder is in memory")
    convert(path, "--pooled", "--set", "data.features_mb=6")
    assert 5e6 < sum(map(cached_bytes, files)) <= 6e6


def test_several_files_become_one(mtrain, tmp_path):
    paths = ["--features", table(tmp_path, GRID[:2]), "--features", table(tmp_path, NCHW, "g")]
    out = tmp_path / "all.features"
    summary = json.loads(mtrain("extract", *paths, "--out", out, "--json", "--compress").stdout)
    assert np.array_equal(read_features(out).values, np.concatenate([GRID[:2], GRID]))
    assert (summary["images"], summary["channels"]) == (7, 20)
    assert summary["bytes"] == out.stat().st_size < 4096 + 7 * GRID[0].nbytes


def test_version_1_can_still_be_read(convert):
    """Two rows of 0 to 23, in fp16 and compressed."""
    found = convert(ROOT / "tests" / "samples" / "two-v1.features")
    assert (found.names, found.ids) == (["cat.jpg", "val/7.png"], [-1, 7])
    assert np.array_equal(found.values, np.arange(24).reshape(2, 2, 2, 3))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (GRID.astype("i4"), "its type is I32"),
        (np.array([["a"], ["b"]]), "its type is not a number"),
        (np.array([[1.0], [None]]), "its type is not a number"),
        (GRID[:, 0, 0, 0], "expected a row for each image"),
        (np.zeros((5, 2, 3, 4, 5), "f4"), "the shape (2, 3, 4, 5)"),
        (np.zeros((5, 0), "f4"), "the shape (0)"),
        (np.zeros((0, 8), "f4"), "no image's features"),
        (np.zeros((5, 4, 4, 4), "f4"), "data.features_layout"),
        (np.zeros((5, 20, 6), "f4"), "data.features_layout"),
    ],
)
def test_a_wrong_type_or_shape(convert, tmp_path, array, cause):
    message = convert(table(tmp_path, array), status=2)
    assert "f.npy" in message
    assert cause in message


def test_wrong_lists_and_files(convert, tmp_path):
    path = table(tmp_path, GRID)
    other = table(tmp_path, GRID[..., :8], "g")
    assert "g.npy: its features are 3x3x8" in convert(path, "--features", other, status=2)
    spread = table(tmp_path, np.asfortranarray(GRID), "h")
    assert "Fortran" in convert(spread, "--set", "data.features_mb=0", status=2)
    assert "g.npy: cut short" in convert(cut(other, 1), status=2)
    (tmp_path / "f.txt").write_text("\n".join(NAMES[1:]))
    assert "f.txt: it names 4 images" in convert(path, status=2)
    assert "f.txt: expected a file from mtrain extract" in convert("f.txt", status=2)
    (tmp_path / "f.txt").unlink()
    assert "f.txt, one on each line" in convert(path, status=2)
    assert "absent.npy: cannot open" in convert("absent.npy", status=2)
    (tmp_path / "empty").mkdir()
    assert "empty: the folder has no" in convert("empty", status=2)


@pytest.mark.parametrize(("value", "type_"), [(np.nan, "fp32"), (np.inf, "bf16"), (65520, "fp16")])
def test_a_value_that_the_type_cannot_hold(convert, tmp_path, value, type_):
    array = GRID.copy()
    array[3, 1, 1, 7] = value
    message = convert(table(tmp_path, array), "--type", type_, status=2)
    assert f"{NAMES[3]} are not finite" in message


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: cut(path, 30), "cut short"),
        (lambda path: path.write_bytes(b""), ""),
        (lambda path: np.savez(path, x=NCHW[0, :16]), "are 3x3x16"),
        (lambda path: np.savez(path, x=NCHW[0].astype("u1")), "its type is U8"),
        (lambda path: np.savez(path, y=NCHW[0]), "no array x"),
    ],
)
def test_one_bad_file_in_a_folder(convert, tmp_path, spoil, cause):
    spoil(per_image(tmp_path / "train", NCHW) / f"{NAMES[3]}.npz")
    message = convert("train", status=2)
    assert f"train/{NAMES[3]}.npz" in message
    assert cause in message


def test_bad_hdf5(convert, hdf5):
    assert "trainset.hdf5: the file is cut short" in convert(cut(hdf5(att=NCHW), 9), status=2)
    assert "trainset.hdf5: att: its type is I64" in convert(hdf5(att=NCHW.astype(int)), status=2)
    assert "data.features_array to one of a, b" in convert(hdf5(a=GRID, b=GRID), status=2)
    assert "ids: expected 5 names" in convert(hdf5(att=NCHW, ids=IDS[1:]), status=2)
    message = convert(hdf5({"compression": "lzf"}, att=NCHW * 0), status=2)
    assert "lzf" in message
    assert "HDF5-DIAG" not in message


@pytest.mark.parametrize("compress", [[], ["--compress"]])
def test_our_file_when_damaged(convert, tmp_path, compress):
    convert(table(tmp_path, GRID), *compress)
    whole, bad = (tmp_path / "out.features").read_bytes(), tmp_path / "bad.features"
    for length in (3, 40, 200, len(whole) - 1):
        bad.write_bytes(whole[:length])
        assert "bad.features: cut short" in convert(bad, status=2)
    for place in [16, 64, 120, len(whole) - 20][: 4 if compress else 3]:
        bad.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        assert "damaged" in convert(bad, status=2)
    bad.write_bytes(whole[:8] + b"\2" + whole[9:])
    assert "has version 2" in convert(bad, status=2)


def test_no_file_is_lost_to_out(mtrain, tmp_path):
    words = "extract", "--features", table(tmp_path, GRID), "--out"
    names, out = tmp_path / "f.txt", tmp_path / "f.features"
    assert "no feature file" in mtrain(*words, names, "--overwrite", status=2).stderr
    assert names.read_text().split() == NAMES
    mtrain(*words, out)
    assert "Nothing was left" in mtrain(*words, out, "--resume").stdout
    for flags in ([], ["--resume", "--pooled"]):
        assert "--overwrite" in mtrain(*words, out, *flags, status=2).stderr
    mtrain("extract", "--features", out, "--out", out, "--overwrite", "--type", "fp16")
    assert np.array_equal(read_features(out).values, GRID.astype("f2"))

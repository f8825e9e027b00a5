"""`mtrain extract` beside torchvision, on any number of devices, and interrupted."""

import fcntl
import json
import os
import signal
import time

import numpy as np
import pytest
import torch
import torchvision
from feature_files import header_of, read_features
from jobs import PROGRAM, started
from PIL import Image, ImageOps
from standin import needs_standin, run_standin, set_flags
from torchvision import transforms

SIZES = [(90, 61), (61, 97), (64, 64), (200, 131), (30, 45)]
SMALL = ["--weights", "none", *set_flags({"model.backbone": "resnet18", "model.width": 8})]
TINY = [*SMALL, "--set", "extract.size=32"]
NORMALISE = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


@pytest.fixture
def photos(tmp_path):
    folder, random = tmp_path / "photos", np.random.default_rng(0)
    (folder / "more").mkdir(parents=True)
    for number, (width, height) in enumerate(SIZES):
        pixels = random.integers(0, 256, (height // 4, width // 4, 3), np.uint8)
        image, exif = Image.fromarray(pixels).resize((width, height)), Image.Exif()
        exif[0x0112] = 6 if number == 3 else 1
        image.save(folder / (f"im{number}.jpg" if number < 4 else "more/im4.png"), exif=exif)
    return folder


def network(name, path):
    """With running statistics that keep every layer's output near 1."""
    torch.manual_seed(0)
    net = torchvision.models.get_model(name, num_classes=2)
    for norm in net.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
            torch.nn.init.uniform_(norm.weight, 0.1, 0.4)
            torch.nn.init.uniform_(norm.bias, -0.1, 0.3)
    with torch.no_grad():
        net(torch.randn(4, 3, 64, 64))
    torch.save(net.state_dict(), path)
    return net.eval()


def as_torchvision(body, paths, fit):
    images = [ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths]
    batch = torch.stack([NORMALISE(transforms.functional.to_tensor(fit(i))) for i in images])
    with torch.no_grad():
        return body(batch).permute(0, 2, 3, 1).numpy()


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() < 1e-4 * np.abs(expected).max()
    assert np.abs(expected[0] - expected[1]).max() > 0.1 * np.abs(expected).max()


CROP = transforms.Compose([transforms.Resize(64), transforms.CenterCrop(64)])
# Across and then down. Left to itself, Pillow picks an order by the sides, and rounds in between.
STRETCH = transforms.Compose(
    [lambda i: transforms.Resize((i.height, 64))(i), transforms.Resize((64, 64))]
)


def test_features_are_torchvisions(mtrain, photos, tmp_path):
    layers = list(network("resnet18", tmp_path / "w.pth").children())
    out = tmp_path / "f.features"
    for flags, depth, fit in [
        ([], 8, CROP),
        (["--pooled"], 9, CROP),
        (set_flags({"extract.stage": 2, "extract.fit": "stretch"}), 6, STRETCH),
    ]:
        words = "--weights", tmp_path / "w.pth", photos, "--set", "extract.size=64"
        mtrain("extract", *words, "--out", out, "--overwrite", *flags)
        found = read_features(out)
        assert found.names == ["im0.jpg", "im1.jpg", "im2.jpg", "im3.jpg", "more/im4.png"]
        assert found.ids == [0, 1, 2, 3, 4]
        paths = [photos / name for name in found.names]
        assert_close(found.values, as_torchvision(torch.nn.Sequential(*layers[:depth]), paths, fit))


@pytest.mark.long
@pytest.mark.parametrize("name", ["resnet152", "alexnet"])
def test_other_backbones(mtrain, photos, tmp_path, name):
    net, out = network(name, tmp_path / "w.pth"), tmp_path / "f.features"
    body = net.features[:-1] if name == "alexnet" else torch.nn.Sequential(*[*net.children()][:8])
    words = "--weights", tmp_path / "w.pth", photos, "--set", "extract.size=64"
    mtrain("extract", *words, "--out", out)
    (tmp_path / "w.pth").unlink()
    found = read_features(out)
    assert f"backbone = {name}" in found.recipe
    assert_close(found.values, as_torchvision(body, [photos / n for n in found.names], CROP))


def test_the_same_bytes_on_any_number_of_devices(mtrain, tmp_path):
    data = set_flags({"data.builtin_train": 20, "data.builtin_val": 3, "data.builtin_size": 40})
    for cpus in (1, 2, 3, 8):
        out = tmp_path / f"{cpus}.features"
        mtrain("extract", *TINY, *data, "--compress", "--type=fp16", "--cpus", cpus, "--out", out)
        assert out.read_bytes() == (tmp_path / "1.features").read_bytes()
    assert len({row.tobytes() for row in read_features(out).values}) == 23


@needs_standin
def test_simulated_gpus_agree_with_each_other_and_the_cpu(mtrain, tmp_path):
    data = set_flags({"data.builtin_train": 35, "data.builtin_val": 2, "data.builtin_size": 32})
    words = "extract", *TINY, *data, "--set", "extract.stage=1", "--out"
    mtrain(*words, tmp_path / "cpu", "--cpus", 1)
    run_standin(*words, tmp_path / "one", "--gpus", "0")
    run_standin(*words, tmp_path / "two", "--gpus", "1,3")
    run_standin(*words, tmp_path / "half", "--gpus", "0", "--type", "bf16")
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes()
    cpu, gpu, half = (read_features(tmp_path / name).values for name in ("cpu", "one", "half"))
    assert_close(gpu, cpu)
    assert np.abs(half - cpu).max() < 0.05 * cpu.max()


def test_a_data_set_gives_its_ids(mtrain, photos, tmp_path):
    images = [
        {"id": 70 - n, "file_name": f"im{n}.jpg", "width": w, "height": h}
        for n, (w, h) in enumerate(SIZES[:3])
    ]
    boxes = [{"id": 1, "image_id": 70, "category_id": 1, "bbox": [1, 1, 9, 9]}]
    labels = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "a"}]}
    (photos / "labels.json").write_text(json.dumps(labels))
    mtrain("extract", *TINY, "--data", photos / "labels.json", "--out", tmp_path / "set")
    mtrain("extract", *TINY, photos, "--out", tmp_path / "folder")
    of_set, of_folder = read_features(tmp_path / "set"), read_features(tmp_path / "folder")
    assert sorted(of_set.ids) == [68, 69, 70]
    for id_, name, row in zip(of_set.ids, of_set.names, of_set.values, strict=True):
        assert name == f"im{70 - id_}.jpg"
        assert np.array_equal(row, of_folder.values[70 - id_])


def test_files_that_were_made_differently_get_a_warning(mtrain, photos, tmp_path):
    for fit in ("crop", "stretch"):
        mtrain("extract", *TINY, photos, "--set", f"extract.fit={fit}", "--out", tmp_path / fit)
    for other in ("crop", "stretch"):
        words = "--features", "crop", "--features", other, "--out", f"with-{other}"
        log = mtrain("extract", *words, cwd=tmp_path).stderr
        assert ("with other settings" in log) == (other != "crop")


def test_a_long_strip_gives_its_middle(mtrain, tmp_path):
    strip = Image.new("RGB", (60000, 1), "red")
    strip.paste("blue", (29995, 0, 30005, 1))
    strip.save(tmp_path / "a.png")
    Image.new("RGB", (9, 9), "blue").save(tmp_path / "b.png")
    mtrain("extract", *TINY, tmp_path, "--out", tmp_path / "f")
    np.testing.assert_allclose(*read_features(tmp_path / "f").values, atol=1e-3)


def test_an_unreadable_image_is_named_before_the_work(mtrain, photos, tmp_path):
    (photos / "im2.jpg").write_bytes((photos / "im2.jpg").read_bytes()[:-300])
    words = "extract", *TINY, photos, "--out", tmp_path / "f"
    assert "im2.jpg" in mtrain(*words, status=2).stderr
    assert list(tmp_path.iterdir()) == [photos]
    result = mtrain(*words, "--json", "--set", "data.skip_unreadable=1")
    assert "im2.jpg" in result.stderr
    assert json.loads(result.stdout)["skipped"] == 1
    assert read_features(tmp_path / "f").ids == [0, 1, 3, 4]


def spoil_the_middle(path):
    """Its header and its end are fine, so only decoding finds it."""
    whole = path.read_bytes()
    middle = len(whole) // 2
    path.write_bytes(whole[:middle] + bytes(40) + whole[middle + 40 :])
    return whole


@pytest.mark.parametrize("flags", [[], ["--compress"]])
def test_it_goes_on_once_a_bad_image_is_mended(mtrain, photos, tmp_path, flags):
    words = "extract", *TINY, photos, *flags, "--cpus", 1, "--out"
    out, partial = tmp_path / "f", tmp_path / "f.partial"
    mtrain(*words, tmp_path / "undisturbed")
    whole = spoil_the_middle(photos / "more" / "im4.png")
    assert "3 of 5 images are done" in mtrain(*words, out, status=2).stderr
    (photos / "more" / "im4.png").write_bytes(whole)
    left = partial.read_bytes()

    assert (
        "only 3 of its 5" in mtrain("extract", "--features", partial, "--out", out, status=2).stderr
    )
    assert "other images, settings" in mtrain(*words, out, "--type=fp16", status=2).stderr
    before = (photos / "im0.jpg").stat()
    os.utime(photos / "im0.jpg", (1, 1))
    assert "other images, settings" in mtrain(*words, out, status=2).stderr
    os.utime(photos / "im0.jpg", ns=(before.st_atime_ns, before.st_mtime_ns))
    with partial.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "another mtrain extract" in mtrain(*words, out, "--overwrite", status=2).stderr
    assert partial.read_bytes() == left

    partial.write_bytes(left + b"a row that was half written" * 999)
    assert json.loads(mtrain(*words, out, "--json", "--cpus", 2).stdout)["resumed"] == 3
    assert out.read_bytes() == (tmp_path / "undisturbed").read_bytes()
    assert not partial.exists()


def wait_until(condition, job):
    while not condition():
        assert job.poll() is None, job.log
        time.sleep(0.002)


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_goes_on_after_a_signal(mtrain, tmp_path, number):
    data = set_flags({"data.builtin_train": 999, "data.builtin_val": 1, "extract.size": 96})
    words = "extract", *SMALL, *data, "--compress", "--out"
    out, partial = tmp_path / "f", tmp_path / "f.partial"
    with started([PROGRAM, *words, out, "--cpus", 2]) as job:
        # The list of images takes 32 kB, so some rows are there by then.
        wait_until(lambda: partial.exists() and partial.stat().st_size > 64000, job)
        if number == signal.SIGKILL:
            job.send_signal(signal.SIGSTOP)
            time.sleep(2.1)  # after which it saves
            job.send_signal(signal.SIGCONT)
            wait_until(lambda: header_of(partial).done, job)
        job.send_signal(number)
        job.finish(-number if number == signal.SIGKILL else 128 + number)
    done = header_of(partial).done
    assert 0 < done < 1000
    assert json.loads(mtrain(*words, out, "--cpus", 3, "--json").stdout)["resumed"] == done
    mtrain(*words, tmp_path / "undisturbed", "--cpus", 1)
    assert out.read_bytes() == (tmp_path / "undisturbed").read_bytes()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["photos"], "give --weights"),
        ([*TINY, "absent"], "absent"),
        ([*TINY, "photos", "--features", "x.npy"], "not both"),
        ([*TINY, "photos", "--type", "int8"], "fp16"),
        ([*TINY, "photos", "--out", "f.h5"], ".features"),
        ([*TINY, "photos", "--out", "absent/f"], "cannot write"),
        ([*TINY, "photos/*.txt"], "photos/*.txt"),
        (["--weights", "photos/im0.jpg", "photos"], "im0.jpg"),
    ],
)
def test_bad_usage(mtrain, photos, tmp_path, words, cause):
    assert cause in mtrain("extract", "--out", "f", *words, status=2, cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == [photos]

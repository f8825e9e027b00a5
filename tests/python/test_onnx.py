"""Exported ONNX models in ONNX Runtime, against `mtrain eval` on the same images."""

import json
import re
import subprocess
import sys
import zipfile

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import runs
from conftest import ROOT
from PIL import Image, ImageDraw
from safetensors.numpy import load_file, save_file

CLASSES = [{"id": 3, "name": '<b>"x"&'}, {"id": 7, "name": "Ünï\\猫"}, {"id": 40, "name": "c"}]
# Width and height. SMALL scales the short side to 160, or else the long side to 288.
SIZES = {
    "unscaled": (200, 160),
    "enlarged": (71, 53),
    "shrunk": (417, 531),
    "limited by max_size": (500, 230),
    "very wide": (900, 40),
    "very tall": (11, 700),
    "tiny": (3, 2),
}
# The coarsest levels have fewer anchors than pre_nms_test.
SMALL = [
    "train.precision=fp32",
    "data.min_size=160",
    "data.max_size=288",
    "rpn.pre_nms_test=60",
    "rpn.post_nms_test=80",
    "roi.detections=40",
]
# Boxes are pooled from every level, and the coarsest map's stride is not a power of two.
LARGE = ["eval.min_size=590", "data.max_size=710", "rpn.sizes=600, 300, 150, 75, 100"]
LARGE += ["roi.detections=240"]
DETECTRON2 = [
    "model.channel_order=bgr",
    "model.pixel_mean=103.53, 116.28, 123.675",
    "model.pixel_std=57.375, 57.12, 58.395",
    "model.backbone=resnet50",
    "model.stride_in_1x1=true",
    "model.norm=frozen",
    "rpn.anchors=exact",
    "roi.pool_aligned=true",
    "roi.pool_samples=auto",
    "roi.background=last",
    "data.resize=antialias",
]


def set_flags(settings):
    return [f"--set={setting}" for setting in settings]


def write_set(folder, pictures, classes=CLASSES):
    """A COCO data set whose image ids are the pictures' indices."""
    folder.mkdir()
    coco = {"images": [], "annotations": [], "categories": classes}
    for i, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(folder / f"{i}.png", compress_level=1)
        height, width, _ = pixels.shape
        coco["images"].append({"id": i, "file_name": f"{i}.png", "width": width, "height": height})
        box = [0, 0, width / 2, height / 2]
        coco["annotations"].append(
            {"id": i + 1, "image_id": i, "category_id": classes[0]["id"], "bbox": box}
        )
    (folder / "annotations.json").write_text(json.dumps(coco))
    return folder / "annotations.json"


def noise(width, height):
    return np.random.default_rng([width, height]).integers(0, 256, (height, width, 3), np.uint8)


def random_tensor(random, name, shape):
    """Keeps activations near unit size, and lets no norm be the identity."""
    if len(shape) > 1:
        gain = 0.2 if "bbox_pred" in name else 1
        return random.normal(0, gain / np.sqrt(np.prod(shape[1:])), shape)
    if name.endswith(("weight", "running_var")):
        return random.uniform(0.6, 1.4, shape)
    return random.normal(0, 0.1, shape)


class Detector:
    """A model with seeded weights, which are the same on every processor, as trained ones are not.

    Rounding cannot then tip a near tie on one machine only.
    """

    def __init__(self, mtrain, folder, settings, pictures, config=runs.TINY):
        self.mtrain, self.folder, self.pictures = mtrain, folder, pictures
        self.data = write_set(folder / "data", pictures)
        self.weights = folder / "weights.safetensors"
        self.flags = ["--cfg", config, "--data", self.data, *set_flags(settings)]
        one_step = ["train.steps=1", "train.batch=1", "train.micro_batch=1", "eval.every=never"]
        one_step += ["data.min_size=64", "data.val_fraction=0", "model.weights=none"]
        mtrain(*self.flags, *set_flags(one_step), "--out", folder / "run", "--cpus", 1)
        self.checkpoint = folder / "run" / "last.safetensors"
        random = np.random.default_rng(0)
        self.tensors = {
            name: random_tensor(random, name, tensor.shape).astype(np.float32)
            for name, tensor in sorted(load_file(self.checkpoint).items())
            if name.startswith(("backbone.", "rpn.", "roi_heads."))
        }
        save_file(self.tensors, self.weights)

    def export(self, out, *flags, weights=None):
        self.mtrain(
            "export", "--weights", weights or self.weights, *self.flags, *flags, "--out", out
        )
        return out

    def compare(self, folder, *flags, weights=None):
        """Asserts that both give the same, and returns the number of detections in each picture."""
        model = self.export(folder / "model.onnx", *flags, weights=weights)
        source = ["--weights", weights or self.weights, *self.flags, *flags]
        return compare(self.mtrain, source, model, self.pictures)


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def properties_of(model):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(model).metadata_props}


def compare(mtrain, eval_flags, model, pictures):
    results = model.with_name("results.json")
    mtrain("eval", *eval_flags, "--cpus", 1, "--results", results)
    rows = json.loads(results.read_text())
    session = open_session(model)
    ids = np.array([entry["id"] for entry in properties_of(model)["mtrain.classes"]])
    counts, worst_box, worst_score = [], 0, 0
    for image, pixels in enumerate(pictures):
        boxes, scores, labels = session.run(["boxes", "scores", "labels"], {"image": pixels})
        expected = [row for row in rows if row["image_id"] == image]
        count = len(expected)
        assert (boxes.shape, scores.shape, labels.shape) == ((count, 4), (count,), (count,)), image
        assert np.all(np.diff(scores) <= 0)
        # Scores that nearly tie may swap places, so detections are paired by class and box.
        unpaired = np.ones(count, bool)
        for row in expected:
            x, y, width, height = row["bbox"]
            distances = np.abs(boxes - [x, y, x + width, y + height]).max(1)
            distances[~unpaired | (ids[labels] != row["category_id"])] = np.inf
            twin = distances.argmin()
            unpaired[twin] = False
            worst_box = max(worst_box, distances[twin])
            worst_score = max(worst_score, abs(scores[twin] - row["score"]))
            assert worst_box <= 0.05 and worst_score <= 1e-3, (image, row)
        counts.append(count)
    print(f"{sum(counts)} detections within {worst_box:.1e} px and {worst_score:.1e} in score")
    return counts


@pytest.fixture(scope="module")
def pictures():
    return [noise(*size) for size in SIZES.values()]


@pytest.fixture(scope="module")
def small(mtrain, tmp_path_factory, pictures):
    return Detector(mtrain, tmp_path_factory.mktemp("small"), SMALL, pictures)


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["model.norm=frozen", "model.norm_eps=0.01"],
        ["data.resize=antialias"],
        LARGE,
    ],
    ids=["trained norms", "frozen norms", "antialias", "large"],
)
def test_one_file_gives_evals_detections_at_every_size(small, tmp_path, settings):
    assert min(small.compare(tmp_path, *set_flags(settings))) >= 10


def test_detectron2s_conventions(mtrain, tmp_path, pictures):
    detector = Detector(mtrain, tmp_path, SMALL + DETECTRON2, pictures)
    assert min(detector.compare(tmp_path)) >= 10


def changed_weights(small, folder, changes):
    tensors = {
        name: np.resize(np.float32(values), small.tensors[name].shape)
        for name, values in changes.items()
    }
    save_file(small.tensors | tensors, folder / "changed.safetensors")
    return folder / "changed.safetensors"


@pytest.mark.parametrize(
    "changes",
    [
        {"roi_heads.box_predictor.cls_score.bias": [100, 0, 0, 0]},
        {"roi_heads.box_predictor.bbox_pred.bias": [1e6, 0, 0, 0]},
        {"rpn.head.bbox_pred.bias": [1e4, 0, 0, 0]},
    ],
    ids=["all background", "boxes outside", "no proposals"],
)
def test_no_detections(small, tmp_path, changes):
    assert max(small.compare(tmp_path, weights=changed_weights(small, tmp_path, changes))) == 0


def test_equal_scores_fall_the_same_way(small, tmp_path):
    layers = ("rpn.head.cls_logits", "roi_heads.box_predictor.cls_score")
    changes = {f"{layer}.{part}": 0 for layer in layers for part in ("weight", "bias")}
    assert max(small.compare(tmp_path, weights=changed_weights(small, tmp_path, changes))) == 40


def test_growth_is_limited(small, tmp_path):
    """The centre moves so far that only the limit on growth decides where the left edge falls."""
    changes = {"roi_heads.box_predictor.bbox_pred.bias": [300, 0, 500, 0]}
    assert max(small.compare(tmp_path, weights=changed_weights(small, tmp_path, changes))) > 0


def resizer_of(small, tmp_path, *settings):
    """The part of the model that makes the network's pixels."""
    model = onnx.load(small.export(tmp_path / "model.onnx", *set_flags(settings)))
    pixels = next(node for node in model.graph.node if node.name.startswith("normalize/")).input[0]
    output = onnx.helper.make_tensor_value_info(pixels, onnx.TensorProto.FLOAT, [1, 3, None, None])
    model.graph.output.append(output)
    resizer = onnx.utils.Extractor(model).extract_model(["image"], [pixels])
    return open_session(resizer.SerializeToString())


@pytest.mark.parametrize("square", [True, False])
def test_a_letterbox_is_opencvs(small, tmp_path, square):
    settings = ["data.letterbox=true", "data.fill=127.5", "eval.min_size=150"]
    settings += [f"eval.square={square}"]
    session = resizer_of(small, tmp_path, *settings)
    for width, height in [*SIZES.values(), (300, 5), (300, 7), (1, 3000)]:
        picture = noise(width, height)
        size = np.maximum(np.round(np.array([width, height]) * (150 / max(width, height))), 1)
        across, down = (np.minimum(150 if square else np.ceil(size / 32) * 32, 150) - size).astype(
            int
        )
        bars = down // 2, down - down // 2, across // 2, across - across // 2
        expected = cv2.resize(np.float32(picture), size.astype(int))
        expected = cv2.copyMakeBorder(expected, *bars, cv2.BORDER_CONSTANT, value=(127.5,) * 3)
        found = session.run(None, {"image": picture})[0][0].transpose(1, 2, 0) / 256
        np.testing.assert_allclose(found, expected, atol=0.1)
    assert sum(small.compare(tmp_path, *set_flags(settings))) >= 50
    assert properties_of(tmp_path / "model.onnx")["mtrain.letterbox"] is True


@pytest.mark.parametrize("kind", ["bilinear", "antialias"])
def test_the_network_sees_the_loaders_very_pixels(small, tool, tmp_path, kind):
    session = resizer_of(small, tmp_path, f"data.resize={kind}")
    ini = f"[data]\nresize = {kind}\nmin_size = 160\nmax_size = 288\nflip = 0\npad_to = 32\n"

    drawn = np.random.default_rng(1).integers(1, 500, (12, 2)).tolist()
    exact_ratios = [(80, 80), (320, 320), (480, 480), (240, 360), (576, 3), (64, 41)]
    for width, height in [*SIZES.values(), (1, 1), (1, 3000), *exact_ratios, *drawn]:
        picture, out = noise(width, height), tmp_path / "batch"
        Image.fromarray(picture).save(tmp_path / "in.png", compress_level=0)
        shown = tool("image_tool")("batch", tmp_path / "in.png", out, ini, width, height)
        shape = json.loads(shown.stdout)
        rows, columns = shape["size"]
        expected = np.fromfile(out, np.uint16).reshape(*shape["padded"], 3)[:rows, :columns]
        found = session.run(None, {"image": picture})[0][0].transpose(1, 2, 0)
        assert np.array_equal(found, expected), (width, height)


@pytest.mark.parametrize("kind", ["bilinear", "antialias"])
def test_the_file_is_standard_and_loads_without_warnings(small, tmp_path, capfd, kind):
    path = small.export(tmp_path / "model.onnx", "--set", f"data.resize={kind}")
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True, data_prop=True)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 17)]
    assert "BatchNormalization" not in {node.op_type for node in model.graph.node}
    assert len([t for t in model.graph.initializer if t.name.startswith("rpn.head/weight")]) == 1

    capfd.readouterr()
    session = open_session(path)
    for pixels in small.pictures:
        session.run(None, {"image": pixels})
    assert capfd.readouterr() == ("", "")
    assert [(p.name, p.type, p.shape) for p in session.get_inputs() + session.get_outputs()] == [
        ("image", "tensor(uint8)", ["height", "width", 3]),
        ("boxes", "tensor(float)", ["detections", 4]),
        ("scores", "tensor(float)", ["detections"]),
        ("labels", "tensor(int64)", ["detections"]),
    ]


def test_a_checkpoint_alone_gives_the_same_bytes_and_its_classes(mtrain, small, tmp_path):
    first, second = tmp_path / "a.onnx", tmp_path / "other name.ONNX"
    shown = mtrain("export", "--weights", small.checkpoint, "--out", first, "--json")
    mtrain("export", "--weights", small.checkpoint, "--out", second)
    assert first.read_bytes() == second.read_bytes()
    assert json.loads(shown.stdout) == {
        "out": str(first),
        "format": "onnx",
        "classes": 3,
        "threshold": 0.5,
        "python": None,
    }
    assert properties_of(first) == {
        "mtrain.version": 1,
        "mtrain.classes": CLASSES,
        "mtrain.threshold": 0.5,
        "mtrain.score_floor": 0.05,
        "mtrain.min_size": 64,
        "mtrain.max_size": 288,
    }


def test_the_advised_threshold_is_validations(mtrain, tmp_path):
    settings = ["train.steps=30", "eval.every=100%", "data.builtin_val=100"]
    runs.train(mtrain, tmp_path, *settings, cpus=1)
    mtrain("export", "--weights", tmp_path / "best.safetensors", "--out", tmp_path / "model.onnx")
    properties = properties_of(tmp_path / "model.onnx")
    assert properties["mtrain.threshold"] == runs.lines(tmp_path)[-1]["threshold"] != 0.5
    assert properties["mtrain.score_floor"] == 0.05


@pytest.mark.parametrize("name", ["model.PTH", "model.Safetensors"])
def test_the_extension_picks_a_state_dict_that_loses_nothing(mtrain, small, tmp_path, name):
    out = tmp_path / name
    text = mtrain("export", "--weights", small.checkpoint, "--out", out).stdout
    shown = json.loads(
        mtrain("export", "--weights", small.checkpoint, "--out", out, "--json").stdout
    )
    assert shown["format"] == out.suffix[1:].lower()
    assert shown["threshold"] is None
    assert zipfile.is_zipfile(out) == (shown["format"] == "pth")
    assert text == f"# Wrote {out}. To load it:\n{shown['python']}"

    for source, model in ((small.checkpoint, "direct.onnx"), (out, "through.onnx")):
        mtrain("export", "--weights", source, "--out", tmp_path / model)
    assert (tmp_path / "through.onnx").read_bytes() == (tmp_path / "direct.onnx").read_bytes()


def test_a_threshold_keeps_the_scores_from_it_up(small, tmp_path):
    def detect(*flags):
        model = small.export(tmp_path / "model.onnx", "--set", "roi.detections=300", *flags)
        return open_session(model).run(None, {"image": small.pictures[0]})

    everything = detect("--threshold", 0, "--set", "roi.score_threshold=0.99")
    threshold = float(everything[1][9])
    for kept, whole in zip(detect("--threshold", threshold), everything, strict=True):
        assert np.array_equal(kept, whole[:10])
    assert properties_of(tmp_path / "model.onnx")["mtrain.threshold"] == threshold
    # The advice of 0.5 does not lower what the config asks for.
    assert everything[1][0] > 0.5
    assert len(detect("--set", f"roi.score_threshold={everything[1][0]:.9g}")[1]) == 0


def test_bad_requests_change_nothing(mtrain, small, tmp_path):
    weights = tmp_path / "best.safetensors"
    weights.write_bytes(small.checkpoint.read_bytes())
    (tmp_path / "link.onnx").symlink_to(weights)
    (tmp_path / "folder.onnx").mkdir()
    before = sorted(tmp_path.iterdir())
    for flags, message in [
        (
            ["--out", "model.pt"],
            "model.pt: the name must end in .onnx, .pth, .safetensors or .weights",
        ),
        (["--out", "./best.safetensors"], "holds the weights being exported"),
        (["--out", "link.onnx"], "holds the weights being exported"),
        (["--out", "folder.onnx"], "folder.onnx: is a folder"),
        (["--out", "absent/model.onnx"], "absent/model.onnx"),
        (["--out", "model.pth", "--threshold", "0.5"], "--threshold is for .onnx"),
        (["--out", "model.onnx", "--set", "model.width=16"], "best.safetensors"),
    ]:
        assert (
            message in mtrain("export", "--weights", weights, *flags, cwd=tmp_path, status=2).stderr
        )
    assert sorted(tmp_path.iterdir()) == before
    assert weights.read_bytes() == small.checkpoint.read_bytes()


def test_the_manuals_python_prints_what_predict_finds(mtrain, small, tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    small.export(tmp_path / "model.onnx")
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter
    Image.fromarray(small.pictures[0]).save(tmp_path / "photo.jpg", "PNG", exif=exif)
    command = [sys.executable, "-X", "utf8", "-c", code]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True, timeout=900)
    found = [line.split("\t") for line in shown.stdout.decode().splitlines()]

    source = ["--weights", small.weights, *small.flags, "--cpus", 1]
    mtrain("predict", *source, tmp_path / "photo.jpg", "--out", tmp_path / "found", "--no-pictures")
    expected = json.loads((tmp_path / "found" / "results.json").read_text())
    names = {entry["id"]: entry["name"] for entry in CLASSES}
    assert [line[0] for line in found] == [names[row["category_id"]] for row in expected] != []
    for line, row in zip(found, expected, strict=True):
        assert float(line[1]) == pytest.approx(row["score"], abs=1e-3)
        assert [float(x) for x in line[2:4]] == pytest.approx(row["bbox"][:2], abs=0.1)


def shapes(width, height):
    """Like the built-in pictures, but of any size."""
    random = np.random.default_rng([width, height])
    picture = Image.fromarray(noise(width, height) // 8 + 40)
    pen = ImageDraw.Draw(picture)
    for draw in (pen.ellipse, pen.rectangle) * 2:
        side = random.uniform(0.15, 0.35) * min(width, height)
        x, y = random.uniform(0, (width - side, height - side))
        draw((x, y, x + side, y + side), fill=tuple(random.integers(120, 256, 3).tolist()))
    return np.asarray(picture)


def compare_on_shapes(mtrain, weights, folder):
    model = folder / "model.onnx"
    mtrain("export", "--weights", weights, "--out", model)
    sizes = [(128, 128), (64, 64), (640, 480), (333, 500), (1000, 400), (97, 131), (2000, 1500)]
    pictures = [shapes(*size) for size in sizes]
    data = write_set(folder / "data", pictures, properties_of(model)["mtrain.classes"])
    flags = ["--weights", weights, "--data", data, "--set", "train.precision=fp32"]
    return compare(mtrain, flags, model, pictures)


@pytest.mark.long
def test_the_trained_demo(mtrain, tmp_path):
    mtrain("--cfg", "demo.ini", "--out", tmp_path / "run", "--cpus", 2)
    assert min(compare_on_shapes(mtrain, tmp_path / "run" / "best.safetensors", tmp_path)) >= 2


@pytest.mark.long
def test_full_size_r50_fpn(mtrain, tmp_path):
    pictures = [noise(640, 480), noise(500, 1200)]
    settings = ["train.precision=fp32", "data.min_size=800"]
    detector = Detector(mtrain, tmp_path, settings, pictures, "res50_fpn.ini")
    assert detector.compare(tmp_path) == [100, 100]

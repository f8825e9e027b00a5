"""SSH against its statement in PyTorch, in ONNX Runtime, and on a pyramid of sizes."""

import json
from unittest import mock

import numpy as np
import peers.ssh
import pytest
import reference
import runs
import torch
from peers.ssh import SSH
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file
from test_onnx import compare, noise, random_tensor, set_flags
from torchvision import ops
from torchvision.transforms.functional import to_tensor

SIZES = (8, 16, 32, 48, 64, 256)
NARROW = ["model.width=8", "ssh.channels=16", "ssh.sizes=" + ",".join(map(str, SIZES))]
PLAIN = ["data.min_size=120", "data.val_fraction=0", "train.precision=fp32", "model.weights=none"]


class Faces:
    """Noise with a few boxes, with 2,000, and with none."""

    def __init__(self, folder):
        random = np.random.default_rng(0)
        self.folder, self.path = folder, folder / "faces.json"
        self.pictures = [noise(170, 120), noise(120, 150), noise(130, 120)]
        self.boxes = []
        coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "face"}]}
        for i, (pixels, count) in enumerate(zip(self.pictures, (30, 2000, 0), strict=True)):
            Image.fromarray(pixels).save(folder / f"{i}.png")
            height, width, _ = pixels.shape
            coco["images"].append(
                {"id": i, "file_name": f"{i}.png", "width": width, "height": height}
            )
            sides = np.exp(
                random.uniform(1.5, 4.2, (count, 1)) + random.uniform(0, 0.3, (count, 2))
            )
            starts = random.uniform(0, 1, (count, 2)) * ([width, height] - sides)
            boxes = np.floor(np.hstack([starts, sides]) * 8) / 8
            self.boxes.append(ops.box_convert(torch.tensor(boxes).float(), "xywh", "xyxy"))
            coco["annotations"] += [
                {"image_id": i, "category_id": 1, "bbox": b} for b in boxes.tolist()
            ]
        for number, annotation in enumerate(coco["annotations"], 1):
            annotation["id"] = number
        self.path.write_text(json.dumps(coco))


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    return Faces(tmp_path_factory.mktemp("faces"))


def seeded(path, **options):
    """Weights whose scores are spread out, so that rounding tips no choice."""
    model, random = SSH(min_size=120, **options), np.random.default_rng(0)
    weights = {}
    for name, tensor in model.state_dict().items():
        gain = 2**0.5 if tensor.ndim > 1 and model.plain else 1
        weights[name] = torch.tensor(gain * random_tensor(random, name, tensor.shape)).float()
    model.load_state_dict(weights)
    save_file(weights, path)
    return model


@pytest.fixture(scope="module")
def narrow(faces):
    path = faces.folder / "narrow.safetensors"
    model = seeded(path, width=8, channels=16, sizes=SIZES).eval()
    source = [
        "--weights",
        path,
        "--cfg",
        "ssh.ini",
        "--data",
        faces.path,
        *set_flags(NARROW + PLAIN),
    ]
    return model, source


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({"width": 8, "channels": 16, "sizes": SIZES}, NARROW),
        pytest.param({}, [], marks=pytest.mark.long),
        pytest.param({"backbone": "resnet50"}, ["model.backbone=resnet50"], marks=pytest.mark.long),
    ],
    ids=["narrow", "vgg16", "resnet50"],
)
def test_examples_losses_and_gradients(tool, faces, tmp_path, options, settings):
    model = seeded(tmp_path / "weights.safetensors", **options)
    settings = [*PLAIN, *settings, f"model.weights={tmp_path / 'weights.safetensors'}"]
    settings += [f"data.path={faces.path}", "data.flip=0", "data.pad_to=32"]
    settings += ["data.aspect_grouping=false", "train.batch=3", "train.micro_batch=3"]
    tool("probe")("train", tmp_path / "probe.safetensors", "ssh.ini", *settings)
    with safe_open(tmp_path / "probe.safetensors", "pt") as file:
        order = [int(name[0]) for name in file.metadata()["images"].split()]
        dump = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    assert sorted(order) == [0, 1, 2]

    relu = reference.GivenKinks(dump)
    images = [to_tensor(faces.pictures[i]) for i in order]
    with mock.patch("torch.nn.functional.relu", relu):
        losses = model.train()(images, [{"boxes": faces.boxes[i]} for i in order])
    assert not relu.signs
    sum(losses.values()).backward()

    loss_error = 0
    for name, picks in model.picks.items():
        for ours, theirs in zip(dump[f"{name}_picks"].flatten(1), picks, strict=True):
            assert ours[ours >= 0].tolist() == sorted(theirs.tolist())
        expected = torch.stack([losses[f"loss_{name}_class"], losses[f"loss_{name}_box"]])
        loss_error = max(loss_error, (dump[f"loss_{name}_box"].flatten() - expected).abs().max())
    gradients = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    found = reference.with_prefix(dump, "gradient.")
    if options.get("sizes") is None:  # no face here is large enough for M3's usual anchors
        for name in ("ssh.m3.bbox_pred.weight", "ssh.m3.bbox_pred.bias"):
            assert not found.pop(name).any() and not gradients.pop(name).any()
    errors = reference.relative_errors(found, gradients)
    print(f"losses within {loss_error:.1e}; gradients within {max(errors.values()):.1e}")
    assert loss_error <= 1e-4
    assert all(error <= 1e-3 for error in errors.values()), errors


def rows_of(path, image):
    found = [d for d in json.loads(path.read_text()) if d["image_id"] == image]
    return torch.tensor([[*d["bbox"], d["score"]] for d in found]).reshape(-1, 5)


def assert_same_detections(rows, boxes, scores):
    """Scores that nearly tie may swap places, so detections are paired by their boxes."""
    assert len(rows) == len(boxes) > 20
    found = ops.box_convert(rows[:, :4], "xywh", "xyxy")
    moved, twins = torch.cdist(found, boxes, p=float("inf")).min(dim=1)
    score_error = (rows[:, 4] - scores[twins]).abs().max()
    print(f"boxes within {moved.max():.1e} px; scores within {score_error:.1e}")
    assert len(twins.unique()) == len(boxes)
    assert moved.max() <= 0.01 and score_error <= 1e-4


def test_detections(mtrain, faces, narrow, tmp_path):
    model, source = narrow
    mtrain("eval", *source, "--set", "ssh.pre_nms=300", "--results", tmp_path / "found.json")
    for i, pixels in enumerate(faces.pictures):
        with torch.no_grad():
            expected = model.detect(to_tensor(pixels), per_module=300)
        rows = rows_of(tmp_path / "found.json", i)
        assert_same_detections(rows, expected["boxes"], expected["scores"])


def test_onnx_gives_the_same_detections(mtrain, faces, narrow, tmp_path):
    mtrain("export", *narrow[1], "--out", tmp_path / "ssh.onnx")
    assert min(compare(mtrain, narrow[1], tmp_path / "ssh.onnx", faces.pictures)) > 20


def test_a_pyramid_merges_its_sizes_and_spares_m3_the_largest(mtrain, faces, narrow, tmp_path):
    model, source = narrow
    pyramid = [*source, "--set", "eval.pyramid=60,240,120", "--set", "ssh.pre_nms=40"]
    for cpus in (1, 2):
        mtrain("eval", *pyramid, "--cpus", cpus, "--results", tmp_path / f"{cpus}.json")
    assert (tmp_path / "1.json").read_bytes() == (tmp_path / "2.json").read_bytes()
    mtrain("predict", *pyramid, "--threshold", 0.05, "--out", tmp_path / "predicted")
    predicted = tmp_path / "predicted" / "results.json"

    for i, pixels in enumerate(faces.pictures):
        views = []
        for size in (60, 240, 120):
            with torch.no_grad(), mock.patch.object(model.transform, "min_size", (size,)):
                views.append(
                    model.detect(to_tensor(pixels), 2 if size == 240 else 3, per_module=40)
                )
        boxes, scores = (torch.cat([view[key] for view in views]) for key in ("boxes", "scores"))
        kept = ops.nms(boxes, scores, 0.3)
        assert_same_detections(rows_of(tmp_path / "1.json", i), boxes[kept], scores[kept])
        assert torch.equal(rows_of(predicted, i), rows_of(tmp_path / "1.json", i))


def test_crowded_and_empty_images_train_to_the_same_bytes(mtrain, faces, tmp_path):
    settings = [*NARROW, *PLAIN, "train.steps=2", "train.batch=3", "data.val_split=faces"]
    settings += [
        "eval.protocol=wider",
        "eval.metric=auto",
        "eval.pyramid=64,96",
        "roi.detections=50",
    ]
    for cpus in (1, 3):
        flags = runs.arguments(tmp_path / str(cpus), settings, "ssh.ini")
        mtrain(*flags, "--data", faces.path, "--cpus", cpus)
    assert runs.digest(tmp_path / "1") == runs.digest(tmp_path / "3")
    assert runs.untimed(tmp_path / "1") == runs.untimed(tmp_path / "3")
    assert runs.steps(tmp_path / "1")[0]["loss_m1_box"] > 0
    assert "WIDER AP" in (tmp_path / "1" / "report.html").read_text()

    weights = tmp_path / "1" / "last.safetensors"
    measured = json.loads(
        mtrain("eval", "--weights", weights, "--data", faces.path, "--json").stdout
    )
    assert measured["wider_ap"] == runs.lines(tmp_path / "1")[-1]["wider_ap"]
    exported = mtrain("export", "--weights", weights, "--out", tmp_path / "ssh.pth", "--json")
    names = {}
    with mock.patch.dict("sys.modules", ssh=peers.ssh):
        exec(json.loads(exported.stdout)["python"], names)
    assert names["model"].sides == [list(SIZES[i : i + 2]) for i in (0, 2, 4)]


def test_data_with_several_classes_needs_a_choice(mtrain, tmp_path):
    flags = runs.arguments(tmp_path / "run", [*NARROW, *PLAIN, "data.builtin_train=4"], "ssh.ini")
    assert "data.classes" in mtrain(*flags, status=2).stderr
    refusal = mtrain(*flags, "--set", "data.classes=cube", status=2).stderr
    assert 'no class "cube"; it has circle, square, triangle' in refusal


def test_chosen_classes_keep_their_ids_objects_and_all_images(mtrain, tmp_path):
    names = ["a", "b", "b, or not", "猫"]
    Image.new("RGB", (40, 40)).save(tmp_path / "0.png")
    Image.new("RGB", (40, 40)).save(tmp_path / "1.png")
    objects = [(0, 1), (0, 2), (1, 4), (1, 2), (1, 3)]
    coco = {
        "images": [{"id": i, "file_name": f"{i}.png", "width": 40, "height": 40} for i in (0, 1)],
        "categories": [{"id": i, "name": name} for i, name in enumerate(names, 1)],
        "annotations": [
            {"id": n, "image_id": image, "category_id": kind, "bbox": [n, 0, 9, 9]}
            for n, (image, kind) in enumerate(objects, 1)
        ],
    }
    (tmp_path / "all.json").write_text(json.dumps(coco))
    (tmp_path / "found.json").write_text(
        json.dumps([a | {"score": 1} for a in coco["annotations"]])
    )
    flags = ["--truth", tmp_path / "all.json", "--results", tmp_path / "found.json", "--json"]
    result = json.loads(mtrain("score", *flags, "--set", "data.classes=猫 , b, or not").stdout)
    assert result["images"] == 2
    found = [(c["id"], c["name"], c["objects"], round(c["ap"], 9)) for c in result["classes"]]
    assert found == [(3, "b, or not", 1, 1), (4, "猫", 1, 1)]

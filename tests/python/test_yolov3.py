"""YOLOv3 against its statement in PyTorch, OpenCV's Darknet reader and ONNX Runtime."""

import configparser
import json
import struct
from unittest import mock

import cv2
import numpy as np
import onnxruntime
import pytest
import reference
import runs
import torch
from peers import yolo
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import to_tensor

SIDE, HEIGHT, BAR = 160, 128, 16  # the pictures fit their letterbox without resizing
NAMES = ["café", "two words", "c"]
ANCHORS = {
    True: (8, 9, 14, 22, 24, 15, 30, 44, 60, 40, 90, 100),
    False: (5, 6, 8, 12, 13, 8, 14, 22, 24, 15, 25, 30, 30, 44, 60, 40, 90, 100),
}
PLAIN = ["data.flip=0", "data.val_fraction=0", "train.precision=fp32", f"data.min_size={SIDE}"]
PLAIN += [f"augment.{key}=0" for key in ("mosaic", "scale", "shift", "hue", "saturation", "value")]


def config_of(tiny):
    return "yolov3_tiny.ini" if tiny else "yolov3.ini"


def assign(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def write_set(folder, boxes_by_image, names=NAMES):
    """Smooth noise, with rows of label, x, y, width and height."""
    folder.mkdir(exist_ok=True)
    coco = {"images": [], "annotations": []}
    coco["categories"] = [{"id": i + 1, "name": name} for i, name in enumerate(names)]
    for i, boxes in enumerate(boxes_by_image):
        noise = np.random.default_rng(i).integers(0, 256, (HEIGHT // 4, SIDE // 4, 3), np.uint8)
        Image.fromarray(noise).resize((SIDE, HEIGHT), Image.BICUBIC).save(folder / f"{i}.png")
        coco["images"].append({"id": i, "file_name": f"{i}.png", "width": SIDE, "height": HEIGHT})
        for label, *box in boxes:
            number = len(coco["annotations"]) + 1
            coco["annotations"].append(
                {"id": number, "image_id": i, "category_id": label, "bbox": box}
            )
    (folder / "annotations.json").write_text(json.dumps(coco))
    return folder / "annotations.json"


def scattered(count, classes=3):
    """Whole pixels, so that some centres lie on the edges and in the middle of cells."""
    random = np.random.default_rng(count)
    sides = 2 * np.exp(random.uniform(0.7, 4, (count, 2))).astype(int)
    corners = 2 * random.integers(0, ((SIDE, HEIGHT) - sides) // 2 + 1)
    return np.column_stack([random.integers(1, classes + 1, count), corners, sides]).tolist()


def letterboxed(path):
    picture = to_tensor(Image.open(path))
    return torch.nn.functional.pad(picture, (0, 0, BAR, BAR), value=114 / 255)


def lively(tiny, classes=3, width=8, **options):
    """Random weights whose norms have statistics, and whose scores and boxes are spread out."""
    torch.manual_seed(0)
    model = yolo.Yolo(tiny, classes, width, **options)
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
                module.weight.uniform_(0.5, 1.5)
                module.bias.uniform_(-0.3, 0.3)
        model.logits(torch.nn.functional.interpolate(torch.rand(2, 3, 40, 40), scale_factor=4))
        for layer in model.head["output"].children():
            layer.weight *= 3
    return model.eval()


def weights_of(model):
    return {k: v.clone() for k, v in model.state_dict().items() if "num_batches" not in k}


def settings_of(tiny, coding):
    anchors = ",".join(map(str, ANCHORS[tiny]))
    return ["model.width=8", f"yolo.anchors={anchors}", f"yolo.box_coding={coding}", *PLAIN]


def given_kinks(dump):
    """A leaky ReLU that follows mtrain's where its input is zero but for rounding."""
    results = sorted(reference.with_prefix(dump, "leaky.").items())
    signs = [(y - dump.get(f"addend.{number}", 0) > 0).permute(0, 3, 1, 2) for number, y in results]

    def leaky_relu(x, leak, inplace):
        positive = signs.pop(0)
        assert torch.all(x.detach()[positive != (x > 0)].abs() <= 1e-4 * x.detach().std())
        return torch.where(positive, x, leak * x)

    return leaky_relu


@pytest.mark.parametrize(
    ("tiny", "coding", "classes", "counts"),
    [
        (True, "ultralytics", 3, (12, 0, 300)),
        (False, "ultralytics", 3, (25, 3, 40)),
        (True, "darknet", 1, (9, 30)),
    ],
)
def test_losses_and_gradients(tool, tmp_path, tiny, coding, classes, counts):
    truth = [scattered(count, classes) for count in counts]
    data, out = write_set(tmp_path, truth, NAMES[:classes]), tmp_path / "probe.safetensors"
    batch = [f"train.batch={len(counts)}", f"train.micro_batch={len(counts)}"]
    settings = [f"data.path={data}", *batch, *settings_of(tiny, coding)]
    tool("probe")("train", out, config_of(tiny), *settings)
    dump = load_file(out)
    with safe_open(out, "pt") as file:
        names = file.metadata()["images"].split()

    model = yolo.Yolo(tiny, classes, 8, ANCHORS[tiny], coding == "darknet")
    weights = reference.with_prefix(dump, "weight.")
    assert weights.keys() == weights_of(model).keys()
    model.double().load_state_dict(weights, strict=False)
    targets = []
    for name in names:
        rows = torch.tensor(truth[int(name[0])]).reshape(-1, 5)
        corners = rows[:, 1:3] + torch.tensor([0, BAR])
        boxes = torch.cat([corners, corners + rows[:, 3:]], 1).double()
        targets.append({"boxes": boxes, "labels": rows[:, 0].long()})
    with mock.patch("torch.nn.functional.leaky_relu", given_kinks(dump)):
        losses = model([letterboxed(tmp_path / name).double() for name in names], targets)
    (sum(losses.values()) * len(names)).backward()
    expected = {name: parameter.grad for name, parameter in model.named_parameters()}
    for name, after in model.named_buffers():  # mtrain sums statistics as it sums gradients
        if "running" in name:
            expected[name] = (after - 0.97 * weights[name].double()) / 0.03

    errors = reference.relative_errors(reference.with_prefix(dump, "gradient."), expected)
    worst = max(errors, key=errors.get)
    loss_error = (dump["loss_class"].flatten() - torch.stack(list(losses.values()))).abs().max()
    print(f"losses within {loss_error:.1e}; gradients within {errors[worst]:.1e} ({worst})")
    assert loss_error <= 1e-5
    assert errors[worst] <= 1e-3, worst


def detections_from(boxes, scores):
    """From the candidates in a letterbox, as rows of x1, y1, x2, y2, score and label."""
    boxes = boxes - torch.tensor([0, BAR, 0, BAR])
    boxes = torch.minimum(boxes.clamp(min=0), torch.tensor([SIDE, HEIGHT] * 2))
    inside = (boxes[:, 2:] - boxes[:, :2]).amin(1) >= 0.01
    return torch.column_stack(list(yolo.suppress(boxes[inside], scores[inside], 0.3).values()))


def pytorch_detections(model, image):
    with torch.no_grad():
        boxes, scores = model.candidates(model.logits(letterboxed(image)[None]))
    return detections_from(boxes[0], scores[0])


def opencv_detections(weights, image):
    net = cv2.dnn.readNetFromDarknet(str(weights.with_suffix(".cfg")), str(weights))
    net.setInput(letterboxed(image)[None].numpy())
    rows = torch.tensor(np.concatenate(net.forward(net.getUnconnectedOutLayersNames())))
    centres, sides = rows[:, :2] * SIDE, rows[:, 2:4] * SIDE
    return detections_from(torch.cat([centres - sides / 2, centres + sides / 2], 1), rows[:, 5:])


def mtrain_detections(mtrain, weights, image, *flags):
    out = weights.parent / f"found-{weights.suffix[1:]}"
    flags = [*flags, *assign("train.precision=fp32"), "--threshold", 0.3, "--cpus", 1]
    mtrain("predict", "--weights", weights, image, "--out", out, *flags)
    found = json.loads((out / "results.json").read_text())
    rows = torch.tensor([[*d["bbox"], d["score"], d["category_id"]] for d in found])
    rows[:, 2:4] += rows[:, :2]
    return rows


def assert_same(found, expected, pixels=0.01, score=1e-4):
    assert len(found) == len(expected) > 20
    units = torch.tensor([pixels] * 4 + [score, 0.5])
    distances = torch.cdist(found.double() / units, expected.double() / units, p=float("inf"))
    nearest, twins = distances.min(0)
    errors = (found[twins] - expected).abs().amax(0)
    print(f"{len(found)} detections within {errors[:4].max():.1e} px and {errors[4]:.1e} in score")
    assert nearest.max() <= 1 and len(twins.unique()) == len(found)


@pytest.mark.parametrize(
    ("tiny", "coding"),
    [
        (True, "ultralytics"),
        (True, "darknet"),
        pytest.param(False, "ultralytics", marks=pytest.mark.long),
    ],
)
def test_all_readers_detect_the_same(mtrain, tmp_path, tiny, coding):
    data, image = write_set(tmp_path, [scattered(5)]), tmp_path / "0.png"
    model = lively(tiny, anchors=ANCHORS[tiny], darknet_boxes=coding == "darknet")
    source = tmp_path / "source.safetensors"
    save_file(weights_of(model), source)
    flags = ["--cfg", config_of(tiny), *assign(*settings_of(tiny, coding))]
    expected = pytorch_detections(model, image)
    assert_same(mtrain_detections(mtrain, source, image, *flags), expected)

    onnx, darknet = tmp_path / "model.onnx", tmp_path / "model.weights"
    mtrain("export", "--weights", source, "--out", onnx, "--threshold", 0.3, *flags)
    session = onnxruntime.InferenceSession(onnx)
    boxes, scores, labels = session.run(None, {"image": np.array(Image.open(image))})
    assert_same(torch.tensor(np.column_stack([boxes, scores, labels + 1])), expected)

    mtrain("export", "--weights", source, "--out", darknet, "--data", data, *flags)
    assert darknet.with_suffix(".names").read_text().splitlines() == NAMES
    again = mtrain_detections(mtrain, darknet, image, *assign("data.fill=114"))
    assert_same(again, expected)
    # OpenCV's norms add 1e-6 to the variance, where Darknet's add 1e-5.
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.eps -= 9e-6
    assert_same(opencv_detections(darknet, image), pytorch_detections(model, image))


def write_darknet(path, model, layers=999, header=(0, 2, 0, 32013312, 0)):
    parts = []
    for number, unit in sorted(model.units.items()):
        if number < layers and isinstance(unit, yolo.Unit):
            norm = unit.norm
            parts += [norm.bias, norm.weight, norm.running_mean, norm.running_var, unit.conv.weight]
        elif number < layers:
            parts += [unit.bias, unit.weight]
    with path.open("wb") as file:
        file.write(struct.pack(f"<{len(header)}i", *header))
        for part in parts:
            part.detach().numpy().tofile(file)
    return path


def train(mtrain, out, data, *settings, tiny=True, flags=(), **options):
    small = ["data.min_size=64", "train.batch=2", "train.micro_batch=2", "train.steps=1"]
    arguments = runs.arguments(out, [*small, "data.val_fraction=0", *settings], config_of(tiny))
    return mtrain(*arguments, "--data", data, *(flags or ("--cpus", 1)), **options)


def first_weights(mtrain, tmp_path, weights, names=NAMES, tiny=True):
    data = write_set(tmp_path / "data", [scattered(5, len(names))] * 2, names)
    still = ["train.lr=0", "model.norm_momentum=0", "train.ema=0", f"model.weights={weights}"]
    train(mtrain, tmp_path / "run", data, *still, tiny=tiny)
    return load_file(tmp_path / "run" / "last.safetensors")


def anchors_of(out):
    config = configparser.ConfigParser(inline_comment_prefixes="#")
    config.read_string("[top]\n" + (out / "config.ini").read_text())
    return [float(side) for side in config["yolo"]["anchors"].split(",")]


@pytest.mark.long
def test_published_tiny_weights_need_no_cfg(mtrain, tmp_path):
    model = lively(True, classes=80, width=64, darknet_boxes=True, eps=1e-5)
    with torch.no_grad():
        for layer in model.head["output"].children():
            layer.bias.view(3, -1)[:, 6:] -= 20
    weights = write_darknet(tmp_path / "yolov3-tiny.weights", model)
    assert weights.stat().st_size == 35_434_956
    write_set(tmp_path, [[]])
    flags = assign(f"data.min_size={SIDE}", "data.fill=114")
    found = mtrain_detections(mtrain, weights, tmp_path / "0.png", *flags)
    assert_same(found, pytorch_detections(model, tmp_path / "0.png"))


@pytest.mark.long
@pytest.mark.parametrize(
    ("tiny", "layers", "header"), [(True, 15, (0, 1, 0, 0)), (False, 74, (0, 2, 0, 0, 0))]
)
def test_a_bare_backbone_starts_a_run(mtrain, tmp_path, tiny, layers, header):
    model = yolo.Yolo(tiny, 80)
    weights = write_darknet(tmp_path / f"net.conv.{layers}", model, layers, header)
    assert tiny or weights.stat().st_size == 162_482_580
    found = first_weights(mtrain, tmp_path, weights, tiny=tiny)
    for name, tensor in weights_of(model).items():
        if name.endswith("conv.weight"):
            assert torch.equal(found[name], tensor) == (int(name.split(".")[2]) < layers), name
    assert anchors_of(tmp_path / "run") != model.anchors.flatten().tolist()


@pytest.fixture
def exported(mtrain, tmp_path):
    """A narrow tiny model's weights, and its Darknet file."""
    weights, path = weights_of(lively(True)), tmp_path / "net.weights"
    save_file(weights, tmp_path / "source.safetensors")
    flags = ["--cfg", config_of(True), *assign(*settings_of(True, "ultralytics"))]
    data = write_set(tmp_path, [scattered(5)])
    source = tmp_path / "source.safetensors"
    mtrain("export", "--weights", source, "--out", path, "--data", data, *flags)
    return weights, path


def test_other_classes_keep_the_rows_that_serve_them(mtrain, tmp_path, exported):
    weights, path = exported
    saved = path.rename(tmp_path / "net_final.weights")
    found = first_weights(mtrain, tmp_path, saved, names=["new", NAMES[0]])
    for layer in (15, 22):
        ours = found[f"head.output.{layer}.weight"].view(3, 7, -1)
        theirs = weights[f"head.output.{layer}.weight"].view(3, 8, -1)
        assert torch.equal(ours[:, [0, 1, 2, 3, 4, 6]], theirs[:, :6])
        assert not torch.isin(ours[:, 5], theirs).any()
    assert anchors_of(tmp_path / "run") == list(ANCHORS[True])


def test_a_cfg_may_be_written_by_hand(mtrain, tmp_path, exported):
    _, path = exported
    expected = mtrain_detections(mtrain, path, tmp_path / "0.png")
    text = path.with_suffix(".cfg").read_text()
    text = text.replace("anchors=", "anchors=1,1,").replace("3,4,5", "4,5,6")
    text = text.replace("0,1,2", "1,2,3").replace("=", " = ").replace(",", ",  ")
    text = "\ufeff# Testing\n; more\n" + text.replace("leaky", "leaky # usual")
    path.with_suffix(".cfg").write_text(text, newline="\r\n")
    assert torch.equal(mtrain_detections(mtrain, path, tmp_path / "0.png"), expected)


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        (".weights", lambda old: old[:-4], "bytes of weights, but"),
        (".cfg", lambda old: old.replace(b"leaky", b"mish", 1), "net.cfg:9: layer 0 is not"),
        (".cfg", lambda old: old + b"[route]\n", "it has 25 layers"),
        (".cfg", lambda old: old.replace(b"size=3", b"size=x", 1), "net.cfg:12: size must be"),
        (".names", lambda old: old + b"more\n", "it names 4 classes"),
    ],
)
def test_bad_darknet_files_are_refused(mtrain, tmp_path, exported, suffix, change, message):
    _, path = exported
    path.with_suffix(suffix).write_bytes(change(path.with_suffix(suffix).read_bytes()))
    result = mtrain("export", "--weights", path, "--out", tmp_path / "a.onnx", status=2)
    assert message in result.stderr


def test_what_cannot_work_says_what_would(mtrain, tmp_path, exported):
    _, path = exported
    data, out = tmp_path / "annotations.json", tmp_path / "run"
    result = train(mtrain, out, data, f"model.weights={path}", tiny=False, status=2)
    assert "give --cfg yolov3_tiny.ini" in result.stderr
    result = train(mtrain, out, data, "yolo.anchors=" + ",".join("9" * 18), status=2)
    assert "yolov3_tiny 12" in result.stderr
    result = mtrain("export", "--weights", path, "--out", tmp_path / "a.pth", status=2)
    assert "export it as .weights or .onnx" in result.stderr
    shifted = assign("model.pixel_mean=1,1,1")
    result = mtrain(
        "export", "--weights", path, "--out", out.with_suffix(".weights"), *shifted, status=2
    )
    assert "Darknet takes RGB from 0 to 1" in result.stderr
    assert not list(tmp_path.glob("run.*"))
    path.with_suffix(".cfg").unlink()
    result = mtrain("export", "--weights", path, "--out", tmp_path / "a.onnx", status=2)
    assert "put its .cfg beside it" in result.stderr


def test_anchors_are_fitted_and_kept(mtrain, tmp_path):
    shapes = [(10, 10), (8, 40), (50, 10), (40, 40), (120, 30), (100, 110)]
    objects = [[1, 4, 4, w + d, h - d] for w, h in shapes for d in (-0.5, 0, 0, 0, 0.5)]
    data, out = write_set(tmp_path, [objects] * 2), tmp_path / "run"
    train(mtrain, out, data, "model.width=8", f"data.min_size={2 * SIDE}")
    assert anchors_of(out) == [2 * side for shape in shapes for side in shape]
    mtrain("export", "--weights", out / "last.safetensors", "--out", tmp_path / "a.weights")
    assert "anchors=20,20,16,80,100,20,80,80,240,60,200,220\n" in (tmp_path / "a.cfg").read_text()


def test_check_names_the_objects_that_no_anchor_matches(mtrain, tmp_path):
    data = write_set(tmp_path, [[[1, 9, 9, 1.5, 1.5], [1, 0, 0, 150, 4], [2, 9, 9, 30, 30]]])
    flags = ["--cfg", config_of(True), "--cpus", 1, *assign(*settings_of(True, "ultralytics"))]

    def problems(*more):
        result = mtrain("check", "--data", data, "--json", *flags, *assign(*more))
        return {p["kind"]: p["count"] for p in json.loads(result.stdout)["problems"]}

    assert problems()["object_unmatched"] == 2
    assert "object_unmatched" not in problems("yolo.anchors=auto", f"data.min_size={2 * SIDE}")


def test_a_run_has_the_same_bytes_on_any_devices_and_is_reported(mtrain, tmp_path):
    data = write_set(tmp_path / "data", [scattered(count) for count in range(10)])
    settings = ["model.width=8", "train.batch=6", "train.steps=4", "data.val_fraction=0.2"]
    for cpus in (1, 2):
        train(mtrain, tmp_path / str(cpus), data, *settings, flags=("--cpus", cpus))
    assert runs.digest(tmp_path / "1") == runs.digest(tmp_path / "2")
    step = runs.steps(tmp_path / "1")[0]
    assert step["loss"] == pytest.approx(
        step["loss_box"] + step["loss_objectness"] + step["loss_class"], rel=1e-4
    )
    assert "yolov3_tiny" in (tmp_path / "1" / "report.html").read_text()
    weights = tmp_path / "1" / "last.safetensors"
    result = mtrain("eval", "--weights", weights, "--data", data, "--cpus", 1, "--json")
    assert json.loads(result.stdout)["ap50"] == pytest.approx(
        runs.lines(tmp_path / "1")[-1]["ap50"]
    )

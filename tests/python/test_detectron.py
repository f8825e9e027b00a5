"""Weights of Detectron2 and Detectron: against recorded detections, and against Detectron2 itself
where it can be imported."""

import configparser
import json
import lzma

import detectron_family as family
import detectron_peer as peer
import numpy as np
import pytest
import reference
import torch
from PIL import Image
from pycocotools import mask as coco_masks
from safetensors.numpy import load_file
from test_torchvision import Pictures

PIXELS, SCORE = 0.05, 1e-3
BODY = "backbone.bottom_up."
SMALL = {ours: value for _, ours, value in peer.SMALL_RUN}
BRIEF_TRAINING = {
    "model.fpn_channels": 16,
    "roi.channels": 32,
    "data.min_size": 64,
    "data.builtin_train": 4,
    "rpn.pre_nms_train": 50,
    "roi.samples": 16,
    "train.batch": 2,
    "train.steps": 2,
    "eval.every": "never",
}


def flags(settings):
    settings = {"train.precision": "fp32", **settings}
    return [
        "--cpus",
        "1",
        *(w for pair in settings.items() for w in ("--set", "=".join(map(str, pair)))),
    ]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("detectron") / "model_final.pth"
    path.write_bytes(lzma.decompress(peer.CHECKPOINT.read_bytes()))
    return path


@pytest.fixture(scope="module")
def arrays(checkpoint):
    return peer.arrays_of(checkpoint)


@pytest.fixture(scope="module")
def variants(checkpoint):
    return {name: weights for name, (weights, *_) in peer.variants(checkpoint).items()}


@pytest.fixture(scope="module")
def images(checkpoint):
    return peer.draw_images(checkpoint.parent)


@pytest.fixture(scope="module")
def recorded():
    return json.loads(peer.DETECTIONS.read_text())


@pytest.fixture
def predict(mtrain, tmp_path_factory):
    """Detections as detectron_peer.detections gives them, and the messages."""

    def run(weights, images, settings=SMALL, *more, out=None):
        out = out or tmp_path_factory.mktemp("found")
        arguments = ["--weights", weights, *images, "--out", out, "--no-pictures"]
        result = mtrain("predict", *arguments, "--threshold", "0.05", *flags(settings), *more)
        ids = [c["id"] for c in json.loads((out / "images.json").read_text())["categories"]]
        found = {path.name: [] for path in images}
        for d in json.loads((out / "results.json").read_text()):
            x, y, width, height = d["bbox"]
            row = [x, y, x + width, y + height, d["score"], ids.index(d["category_id"])]
            found[d["file_name"].rpartition("/")[2]].append(row)
        return found, result.stderr

    return run


def worst_errors(found, expected):
    """In pixels and in score. Scores that nearly tie may swap places, so boxes make the pairs."""
    assert found.keys() == expected.keys()
    pixels = score = 0
    for name in expected:
        ours, theirs = np.array(found[name]), np.array(expected[name])
        assert len(ours) == len(theirs) > 0, name
        errors = np.abs(theirs[:, None] - ours[None])
        distances = np.where(errors[..., 5] == 0, errors[..., :4].max(2), np.inf)
        pixels = max(pixels, distances.min(0).max(), distances.min(1).max())
        score = max(score, errors[range(len(theirs)), distances.argmin(1), 4].max())
    return pixels, score


def assert_same_detections(found, expected):
    pixels, score = worst_errors(found, expected)
    count = sum(map(len, expected.values()))
    print(f"{count} detections within {pixels:.1e} px and {score:.1e} in score")
    assert len({row[5] for rows in expected.values() for row in rows}) > 1
    assert pixels <= PIXELS
    assert score <= SCORE


@pytest.mark.parametrize("variant", ["trained", "older", "caffe2"])
def test_recorded_detections(predict, variants, images, recorded, variant):
    found, messages = predict(variants[variant], images)
    assert_same_detections(found, recorded[variant])
    assert "warning" not in messages
    assert "left out" not in messages


@pytest.mark.parametrize("name", json.loads(family.RESULTS.read_text()))
def test_recorded_results_of_the_family(predict, arrays, tmp_path, name):
    expected = json.loads(family.RESULTS.read_text())[name]
    weights = family.save(name, family.variants(arrays)[name][0], tmp_path)
    image = family.draw_image(tmp_path)
    settings = {ours: value for _, ours, value in family.RUN}
    if name == "fast":
        boxes = [[x, y, x2 - x, y2 - y] for x, y, x2, y2 in family.PROPOSALS]
        settings["data.proposals"] = tmp_path / "proposals.json"
        settings["data.proposals"].write_text(
            json.dumps([{"file_name": image.name, "bbox": box} for box in boxes])
        )
    found, messages = predict(weights, [image], settings, out=tmp_path / "found")
    pixels, score = worst_errors(found, {image.name: expected["rows"]})
    print(f"{len(expected['rows'])} boxes within {pixels:.1e} px and {score:.1e} in score")
    assert pixels <= PIXELS and score <= SCORE and "left out" not in messages

    rows = json.loads((tmp_path / "found/results.json").read_text())
    ours = [row["segmentation"] for row in rows if "segmentation" in row]
    theirs = [{"size": [family.HEIGHT, family.WIDTH], "counts": c} for c in expected["masks"]]
    assert len(ours) == len(theirs) == (10 if "mask" in name else 0)
    if ours:
        differing = (coco_masks.decode(ours) != coco_masks.decode(theirs)).sum()
        area = coco_masks.area(theirs).sum()
        print(f"{differing} of {area} mask pixels differ")
        assert differing <= 1e-3 * area and area > 1000


def test_a_mask_head_of_another_kind_is_left_out(predict, arrays, images, recorded, tmp_path):
    mask = {"roi_heads.mask_head.predictor.weight": np.ones((3, 16, 1, 1), np.float32)}
    weights = peer.save_as_zoo(arrays | mask, tmp_path / "model_final_f10217.pkl")
    found, messages = predict(weights, images, SMALL, "--cfg", "res50_fpn.ini")
    assert_same_detections(found, recorded["trained"])
    assert "mask_head" in messages
    assert len([line for line in messages.splitlines() if "channel_order = bgr" in line]) == 1


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model.channel_order", "rgb"),
        ("model.pixel_mean", "120, 120, 120"),
        ("model.stride_in_1x1", "false"),
        ("rpn.anchors", "rounded"),
        ("roi.pool_samples", "2"),
        ("roi.pool_aligned", "false"),
        ("data.resize", "bilinear"),
    ],
)
def test_the_users_key_wins_with_a_warning(predict, checkpoint, images, recorded, key, value):
    found, messages = predict(checkpoint, images[:1], SMALL | {key: value})
    assert f"{key} = {value} (--set) is kept, though {checkpoint}" in messages
    assert worst_errors(found, {name: recorded["trained"][name] for name in found})[0] > PIXELS


@pytest.fixture
def train(mtrain, tmp_path):
    """The run's config and its last weights."""

    def run(weights, *more, out="run", **settings):
        out = tmp_path / out
        settings = flags(BRIEF_TRAINING | {f"train.{key}": v for key, v in settings.items()})
        mtrain("--cfg", "res50_fpn.ini", "--weights", weights, "--out", out, *settings, *more)
        config = configparser.ConfigParser(interpolation=None)
        config.read_string("[top]\n" + (out / "config.ini").read_text())
        return config, load_file(out / "last.safetensors")

    return run


def test_conventions_outlive_fine_tuning(train, predict, checkpoint, images, recorded, tmp_path):
    train(checkpoint, lr=0)
    train(tmp_path / "run/last.safetensors", out="again", lr=0)
    found, _ = predict(tmp_path / "again/last.safetensors", images)
    assert_same_detections(found, recorded["trained"])


def test_fine_tuning_resumes_to_the_same_weights(train, checkpoint):
    constant = {"schedule": "constant", "warmup": 0}
    _, whole = train(checkpoint, out="whole", **constant)
    _, half = train(checkpoint, steps=1, **constant)
    _, resumed = train(checkpoint, "--resume", **constant)
    assert all(np.array_equal(resumed[name], whole[name]) for name in whole)
    assert not all(np.array_equal(half[name], whole[name]) for name in whole)


def test_other_classes_renew_only_the_last_layers(train, arrays, tmp_path):
    last = [name for name in arrays if "box_predictor" in name]
    eighty = {
        name: np.ones((81 if "cls" in name else 320, *arrays[name].shape[1:]), np.float32)
        for name in last
    }
    _, weights = train(peer.save_as_zoo(arrays | eighty, tmp_path / "coco.pkl"), lr=0)
    assert [weights[name].shape for name in last] == [arrays[name].shape for name in last]
    assert all(np.abs(weights[name]).max() < 1 for name in last)
    kept = weights["roi_heads.box_head.fc7.weight"]
    assert np.array_equal(kept, arrays["roi_heads.box_head.fc2.weight"])


@pytest.mark.parametrize("source", ["msra", "torchvision"])
def test_backbones_set_only_their_own_conventions(train, arrays, checkpoint, tmp_path, source):
    body = reference.with_prefix(arrays, BODY)
    classifier = np.ones((1000, 256), np.float32)
    if source == "msra":
        contents = {peer.caffe2_name(name): array for name, array in body.items()}
        contents |= {"fc1000_w": classifier, "conv1_b": np.zeros(8, np.float32)}
        expected = ["bgr", "1, 1, 1", "true"]
    else:
        body |= {"stem.fc.weight": classifier, "res2.0.conv1.norm.num_batches_tracked": np.array(9)}
        contents = {"model": body, "__author__": "torchvision", "matching_heuristics": True}
        expected = ["rgb", "58.395, 57.12, 57.375", "false"]
    config, weights = train(peer.dump(contents, tmp_path / "R-50.pkl"), lr=0, steps=1)
    model = config["model"]
    assert [model[key] for key in ("channel_order", "pixel_std", "stride_in_1x1")] == expected
    assert [config["rpn"]["anchors"], config["roi"]["background"]] == ["rounded", "first"]
    _, from_detector = train(checkpoint, out="detector", lr=0, steps=1)
    ours = reference.with_prefix(weights, "backbone.body.")
    assert len(ours) == 265
    assert all(np.array_equal(t, from_detector[f"backbone.body.{n}"]) for n, t in ours.items())


def renamed(arrays, old, new):
    return {name.replace(old, new): array for name, array in arrays.items()}


def without_pyramid(arrays):
    return {n: t for n, t in renamed(arrays, BODY, "backbone.").items() if "fpn" not in n}


def with_two_anchor_sizes(arrays):
    sizes = {"MODEL.ANCHOR_GENERATOR.SIZES": [[20, 30]] * 5}
    return arrays | peer.stored_settings(peer.TORCHVISION_BODY | peer.OTHER_ANCHORS | sizes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (without_pyramid, "without a feature pyramid"),
        (lambda a: renamed(a, "box_head.", "box_head.0."), "Cascade R-CNN"),
        (lambda a: renamed(a, "box_head.fc2", "box_head.conv1"), "convolutions in its box head"),
        (lambda a: {n: t for n, t in a.items() if "running" not in n}, "group norm"),
        (lambda a: a | {f"{BODY}res3.0.conv2_offset.bias": np.zeros(18)}, "deformable"),
        (with_two_anchor_sizes, "cell_anchors.0: anchors must have one size"),
        (lambda a: a | {"pixel_mean": np.zeros(4)}, "pixel_mean has 4 elements"),
    ],
)
def test_other_models_are_named(mtrain, arrays, images, tmp_path, change, cause):
    weights = peer.save_as_zoo(change(arrays), tmp_path / "other.pkl")
    arguments = ["--weights", weights, images[0], "--out", tmp_path / "found", "--cpus", "1"]
    message = mtrain("predict", *arguments, status=2).stderr
    assert f"{weights}: " in message
    assert cause in message


# ---- Detectron2 itself ----


@pytest.fixture(scope="module")
def detectron2():
    pytest.importorskip("detectron2", reason="Detectron2 is not on PYTHONPATH")
    return peer.import_detectron2()


def test_the_samples_are_what_detectron2_gives(detectron2, arrays, recorded, tmp_path):
    checkpoint, found = peer.record(tmp_path)
    again = peer.arrays_of(checkpoint)
    assert again.keys() == arrays.keys()
    assert all(np.array_equal(again[name], arrays[name]) for name in arrays)
    for variant, expected in recorded.items():
        assert_same_detections(found[variant], expected)


def test_the_familys_results_are_what_detectron2_gives(detectron2, arrays, tmp_path):
    recorded = json.loads(family.RESULTS.read_text())
    for name, found in family.record(arrays, tmp_path).items():
        pixels, score = worst_errors({name: found["rows"]}, {name: recorded[name]["rows"]})
        assert pixels <= PIXELS and score <= SCORE


@pytest.fixture(scope="module")
def photographs(shared_data, tmp_path_factory):
    """A wide JPEG, and a tall PNG."""
    first, second = sorted((shared_data("bccd") / "JPEGImages").glob("*.jpg"))[:2]
    tall = tmp_path_factory.mktemp("photographs") / "tall.png"
    Image.open(second).crop((0, 0, 333, 471)).save(tall)
    return [first, tall]


RESNET18 = {
    "MODEL.RESNETS.DEPTH": 18,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 64,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
}


@pytest.mark.parametrize(
    ("form", "theirs", "ours"),
    [
        ("pth", peer.NARROW, {}),
        ("zoo", peer.NARROW | {"MODEL.RESNETS.DEPTH": 101}, {}),
        ("pth", peer.NARROW | RESNET18, {}),
        ("pth", peer.NARROW | {"MODEL.ANCHOR_GENERATOR.OFFSET": 0.5}, {"rpn.anchor_offset": 0.5}),
        ("caffe2", peer.NARROW, {}),
        pytest.param("zoo", {}, {}, marks=pytest.mark.long),
        pytest.param("caffe2", {}, {}, marks=pytest.mark.long),
    ],
    ids=["narrow", "resnet101", "resnet18", "offset", "caffe2", "full", "full-caffe2"],
)
def test_default_predictor(detectron2, predict, photographs, tmp_path, form, theirs, ours):
    if theirs:
        theirs = theirs | {"INPUT.MIN_SIZE_TEST": 290}
        ours = ours | {"data.min_size": 290}
    cfg = peer.config(peer.CAFFE2_CONFIG if form == "caffe2" else peer.ZOO_CONFIG, theirs)
    weights = peer.save_checkpoint(cfg, tmp_path)
    if form != "pth":
        save = peer.save_as_caffe2 if form == "caffe2" else peer.save_as_zoo
        weights = save(peer.arrays_of(weights), tmp_path / "model_final.pkl")
    found, _ = predict(weights, photographs, ours)
    assert_same_detections(found, peer.detections(cfg, weights, photographs))


def test_what_default_trainer_leaves(detectron2, predict, checkpoint, images, tmp_path):
    box = {"bbox": [10, 10, 60, 50], "bbox_mode": 0, "category_id": 1}
    records = [{"file_name": str(path), "annotations": [box]} for path in images]
    detectron2.data.DatasetCatalog.register("patterns", lambda: records)
    run = {
        "MODEL.WEIGHTS": str(checkpoint),
        "OUTPUT_DIR": str(tmp_path),
        "DATASETS.TRAIN": ("patterns",),
        "DATASETS.TEST": (),
        "DATALOADER.NUM_WORKERS": 0,
        "INPUT.MIN_SIZE_TRAIN": (96,),
        "SOLVER.IMS_PER_BATCH": 1,
        "SOLVER.MAX_ITER": 2,
        "SOLVER.BASE_LR": 1e-5,
        "SEED": 1,
    }
    cfg = peer.config(peer.ZOO_CONFIG, peer.SMALL | run)
    detectron2.utils.env.seed_all_rng(cfg.SEED)
    trainer = detectron2.engine.DefaultTrainer(cfg)
    trainer.resume_or_load(resume=False)
    trainer.train()
    weights = tmp_path / "model_final.pth"
    assert_same_detections(predict(weights, images)[0], peer.detections(cfg, weights, images))


def test_losses_and_gradients(detectron2, tool, shared_data, checkpoint, tmp_path):
    """With room for every anchor and proposal, the samplers leave nothing to chance."""
    pictures = Pictures(shared_data("bccd"), tmp_path, side=300)
    settings = {"data.min_size": 80, "rpn.samples": 4096, "rpn.post_nms_train": 100}
    settings |= {"rpn.positive_fraction": 1, "roi.positive_fraction": 1}
    settings |= {"train.precision": "fp32", "model.weights": checkpoint}
    dump, images, targets = pictures.probe(
        tool, "train", *(f"{k}={v}" for k, v in settings.items())
    )

    # Detectron2 divides by the room for anchors, and mtrain by those that it found.
    anchors = int((dump["anchor_picks"] >= 0).sum())
    theirs = {
        "MODEL.RPN.BATCH_SIZE_PER_IMAGE": 4096,
        "MODEL.RPN.POST_NMS_TOPK_TRAIN": 100,
        "MODEL.RPN.POSITIVE_FRACTION": 1.0,
        "MODEL.RPN.LOSS_WEIGHT": 2 * 4096 / anchors,
        "MODEL.ROI_HEADS.POSITIVE_FRACTION": 1.0,
    }
    model = detectron2.modeling.build_model(peer.config(peer.ZOO_CONFIG, peer.NARROW | theirs))
    detectron2.checkpoint.DetectionCheckpointer(model).load(str(checkpoint))
    batch = []
    for image, target in zip(images, targets, strict=True):
        bgr = (image.flip(0) * 255).round().byte().permute(1, 2, 0).numpy()
        resize = detectron2.data.transforms.ResizeShortestEdge(80).get_transform(bgr)
        pixels = torch.tensor(resize.apply_image(bgr)).permute(2, 0, 1)
        boxes = detectron2.structures.Boxes(torch.tensor(resize.apply_box(target["boxes"].numpy())))
        truth = detectron2.structures.Instances(
            pixels.shape[1:], gt_boxes=boxes, gt_classes=target["labels"] - 1
        )
        batch.append({"image": pixels, "instances": truth})
    with detectron2.utils.events.EventStorage():
        losses = model.train()(batch)
    sum(losses.values()).backward()

    names = ["loss_rpn_cls", "loss_rpn_loc", "loss_cls", "loss_box_reg"]
    expected = np.array([losses[name].item() for name in names])
    loss_error = np.abs(list(reference.losses_of(dump).values()) - expected).max()
    # Names differ, but no two of the trained tensors have the same values.
    twins = {
        t.numpy().tobytes(): name for name, t in reference.with_prefix(dump, "weight.").items()
    }
    gradients = {
        twins[p.detach().numpy().tobytes()]: p.grad for p in model.parameters() if p.requires_grad
    }
    errors = reference.relative_errors(reference.with_prefix(dump, "gradient."), gradients)
    print(f"losses {expected} within {loss_error:.1e}; gradients within {max(errors.values()):.1e}")
    assert expected.min() > 0
    assert loss_error <= 1e-4
    assert max(errors.values()) <= 1e-3

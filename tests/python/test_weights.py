"""Other libraries' weights in mtrain, and mtrain's in torchvision."""

import argparse
import io
import json
import re
import zipfile

import numpy as np
import pytest
import runs
import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torchvision.models import detection, resnet
from torchvision.models.detection import backbone_utils, faster_rcnn, rpn
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign
from torchvision.transforms.functional import to_tensor

COCO = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
SCORES = "roi_heads.box_predictor.cls_score.weight"
DELTAS = "roi_heads.box_predictor.bbox_pred.weight"
# What no state dict records: the size of the pictures, and few proposals to keep the tests quick.
SMALL = ("data.min_size=64", "rpn.post_nms_test=30", "train.precision=fp32")


def settings(*assignments):
    return [f"--set={assignment}" for assignment in assignments]


def enliven(model):
    """Gives the norms statistics of their own, and spreads the scores out."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.8, 2.5)
            elif name.endswith("running_mean"):
                tensor.normal_(0, 0.1)
            elif name == SCORES:
                tensor.normal_(0, 5)
    return model.eval()


def small_detector(classes=3, block=resnet.BasicBlock, blocks=(2, 2, 2, 2), ratios=(0.5, 1, 2)):
    torch.manual_seed(0)
    with torch.device("meta"):
        body = resnet.ResNet(block, blocks, norm_layer=FrozenBatchNorm2d)
    body.inplanes, body.bn1 = 8, FrozenBatchNorm2d(8)
    body.conv1 = torch.nn.Conv2d(3, 8, 7, 2, 3, bias=False)
    for i, count in enumerate(blocks):
        setattr(body, f"layer{i + 1}", body._make_layer(block, 8 << i, count, 2 if i else 1))
    levels = {f"layer{i + 1}": str(i) for i in range(4)}
    channels = [8 * block.expansion << i for i in range(4)]
    model = detection.FasterRCNN(
        backbone_utils.BackboneWithFPN(body, levels, channels, 16),
        min_size=64,
        rpn_anchor_generator=rpn.AnchorGenerator([[32 << i] for i in range(5)], [ratios] * 5),
        rpn_post_nms_top_n_test=30,
        box_roi_pool=MultiScaleRoIAlign(list("0123"), 3, 2),
        box_head=faster_rcnn.TwoMLPHead(16 * 9, 24),
        box_predictor=faster_rcnn.FastRCNNPredictor(24, classes + 1),
    )
    return enliven(model)


@pytest.fixture(scope="module")
def detector():
    return small_detector()


@pytest.fixture(scope="module")
def picture(tmp_path_factory):
    path = tmp_path_factory.mktemp("picture") / "noise.png"
    blocks = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)
    Image.fromarray(blocks).resize((96, 64), Image.Resampling.BILINEAR).save(path)
    return path


@pytest.fixture
def predict(mtrain, picture, tmp_path):
    """The detections in the picture and the log. Weights that are no path are saved first."""

    def run(weights, *assignments, status=0, image=picture):
        if not isinstance(weights, type(tmp_path)):
            torch.save(weights, weights := tmp_path / "in.pth")
        out = tmp_path / "found"
        flags = ("--out", out, "--no-pictures", "--threshold", 0.05, "--cpus", 1)
        words = ("predict", "--weights", weights, image, *flags, *settings(*assignments))
        log = mtrain(*words, status=status).stderr
        return None if status else json.loads((out / "results.json").read_text()), log

    return run


def assert_detects_the_same(found, model, image, least=10):
    """Gives the model's label for each of `found`."""
    with torch.no_grad():
        expected = model([to_tensor(Image.open(image).convert("RGB"))])[0]
    assert len(found) == len(expected["boxes"]) >= least
    boxes = torch.tensor([d["bbox"] for d in found])
    boxes[:, 2:] += boxes[:, :2]
    distances = (boxes[:, None] - expected["boxes"]).abs().amax(2)
    score_errors = (torch.tensor([d["score"] for d in found])[:, None] - expected["scores"]).abs()
    # Scores that nearly tie may swap places.
    twins = (distances / 0.05 + score_errors / 1e-3).argmin(1)
    assert len(twins.unique()) == len(found)
    worst = [errors[range(len(found)), twins].max() for errors in (distances, score_errors)]
    print(f"{len(found)} detections within {worst[0]:.1e} px and {worst[1]:.1e} in score")
    assert worst[0] <= 0.05 and worst[1] <= 1e-3
    return expected["labels"][twins].tolist()


def ids(found):
    return [d["category_id"] for d in found]


def renamed(tensors, rename):
    return {rename(name): tensor for name, tensor in tensors.items()}


def write_data(folder, image, categories, annotations=None):
    """A COCO data set of one image, for training and validation. `categories` are names by id."""
    width, height = Image.open(image).size
    annotations = annotations or [{"category_id": max(categories), "bbox": [8, 8, 30, 40]}]
    for split in ("train", "val"):
        (folder / split).mkdir(parents=True)
        (folder / split / image.name).write_bytes(image.read_bytes())
        coco = {
            "images": [{"id": 1, "file_name": image.name, "width": width, "height": height}],
            "annotations": [
                {"id": i, "image_id": 1, "category_id": a["category_id"], "bbox": a["bbox"]}
                for i, a in enumerate(annotations, 1)
            ],
            "categories": [{"id": i, "name": name} for i, name in categories.items()],
        }
        (folder / split / "_annotations.coco.json").write_text(json.dumps(coco))
    return folder


class TestDetectorsIn:
    @pytest.mark.parametrize(
        ("backbone", "block", "blocks"),
        [
            ("resnet18", resnet.BasicBlock, (2, 2, 2, 2)),
            pytest.param("resnet34", resnet.BasicBlock, (3, 4, 6, 3), marks=pytest.mark.long),
            ("resnet50", resnet.Bottleneck, (3, 4, 6, 3)),
            pytest.param("resnet101", resnet.Bottleneck, (3, 4, 23, 3), marks=pytest.mark.long),
        ],
    )
    def test_torchvisions_detections_with_no_config(
        self, predict, picture, backbone, block, blocks
    ):
        model = small_detector(3, block, blocks)
        found, log = predict(model.state_dict(), *SMALL)
        assert assert_detects_the_same(found, model, picture) == ids(found)
        assert f"{backbone} of width 8, 16 FPN channels, 3 anchors a cell, 24 head" in log
        assert all(d["category_name"] == str(d["category_id"]) for d in found)

    def test_any_wrapping_gives_the_same(self, predict, detector, tmp_path):
        plain = detector.state_dict()
        expected = predict(plain, *SMALL)[0]
        older = renamed(plain, lambda n: re.sub(r"(_blocks\.\d|head\.conv)(\.0)+", r"\1", n))
        torch.save(older, tmp_path / "legacy.bin", _use_new_zipfile_serialization=False)
        save_file(plain, tmp_path / "misnamed.pth")
        for weights in (
            {"model": plain, "args": argparse.Namespace(lr=0.02), "epoch": 3},
            {"state_dict": renamed(plain, "model.{}".format)},
            {"model_state_dict": renamed(plain, "module._orig_mod.{}".format)},
            renamed(plain, "backbone.{}".format),
            renamed(plain, lambda name: name.replace("backbone.", "backbone._orig_mod.")),
            {name: tensor.double() for name, tensor in plain.items()},
            detector,
            tmp_path / "legacy.bin",
            tmp_path / "misnamed.pth",
        ):
            found, log = predict(weights, *SMALL)
            assert found == expected and "130 tensors loaded" in log and "left out" not in log

    def test_the_weights_come_before_their_average(self, predict, detector, picture):
        plain = detector.state_dict()
        found, log = predict({"ema": {n: t / 2 for n, t in plain.items()}, "model": plain}, *SMALL)
        assert_detects_the_same(found, detector, picture)
        assert "taking model.*, not ema.*" in log and "left out" not in log

    def test_anchors_must_be_given_if_their_count_is_unusual(self, predict, picture):
        model = small_detector(ratios=(1, 3))
        assert "set rpn.ratios" in predict(model.state_dict(), *SMALL, status=2)[1]
        found, _ = predict(model.state_dict(), *SMALL, "rpn.ratios=1,3")
        assert_detects_the_same(found, model, picture)

    def test_a_mask_rcnn_gives_its_box_detector(self, predict, detector, picture):
        mask_head = detection.mask_rcnn.MaskRCNNHeads(16, [8], 1).state_dict()
        weights = detector.state_dict() | renamed(mask_head, "roi_heads.mask_head.{}".format)
        found, log = predict(weights, *SMALL)
        assert_detects_the_same(found, detector, picture)
        assert "its mask head is left out" in log

    def test_the_coco_download_has_no_epsilon(self, predict, picture, tmp_path):
        model = small_detector()
        model.backbone.body.bn1.running_var *= 1e-5
        model.backbone.body.bn1.weight *= 3e-3
        path = tmp_path / detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.url.split("/")[-1]
        torch.save(model.state_dict(), path)
        found, log = predict(path, *SMALL, "model.norm_eps=1e-5")
        assert_detects_the_same(found, model, picture)
        assert "is kept, though" in log
        detection._utils.overwrite_eps(model, 0.0)
        found_without, log = predict(path, *SMALL)
        assert_detects_the_same(found_without, model, picture)
        assert "model.norm_eps = 0" in log and found_without != found

    def test_what_is_no_whole_detector(self, predict, detector):
        plain = detector.state_dict()
        deeper = plain | {"rpn.head.conv.1.0.bias": torch.ones(16)}
        for weights, cause in (
            (detector.backbone.body.state_dict(), "only a backbone"),
            ({n: t for n, t in plain.items() if "predictor" not in n}, "without its last layers"),
            (
                {n: t for n, t in plain.items() if "fc7" not in n},
                "no tensor roi_heads.box_head.fc7",
            ),
            (deeper, "no place for tensor rpn.head.conv.1.0.bias"),
        ):
            assert cause in predict(weights, status=2)[1]

    @pytest.mark.parametrize(
        ("name", "kind"),
        [
            ("fasterrcnn_resnet50_fpn_v2", "fasterrcnn_resnet50_fpn_v2"),
            ("fasterrcnn_mobilenet_v3_large_fpn", "MobileNet"),
            ("retinanet_resnet50_fpn", "RetinaNet"),
            ("fcos_resnet50_fpn", "FCOS"),
            ("ssd300_vgg16", "SSD"),
            ("resnext50_32x4d", "ResNeXt"),
            ("wide_resnet50_2", "wide ResNet"),
            ("resnet200", "ResNet deeper than 152"),
            ("mobilenet_v2", "MobileNet"),
            ("efficientnet_b0", "EfficientNet"),
            ("convnext_tiny", "ConvNeXt"),
            ("vit_b_32", "ViT"),
        ],
    )
    def test_other_architectures_are_named(self, mtrain, tmp_path, name, kind):
        detects = name in torchvision.models.list_models(detection)
        with torch.device("meta"):
            if name == "resnet200":
                model = torchvision.models.ResNet(
                    torchvision.models.resnet.Bottleneck, [3, 24, 36, 3]
                )
            else:
                model = torchvision.models.get_model(
                    name, **{"weights_backbone": None} if detects else {}
                )
        zero = torch.zeros(())
        torch.save(
            {n: zero.expand(t.shape) for n, t in model.state_dict().items()}, tmp_path / "in"
        )
        log = runs.train(mtrain, tmp_path / "run", flags=["--weights", tmp_path / "in"], status=2)
        assert re.search(f"this model is .*{kind}", log.stderr)

    def test_a_pickled_yolo_is_named(self, predict):
        layer, model = torch.nn.Module(), torch.nn.Module()
        layer.conv, model.model = torch.nn.Conv2d(3, 8, 6), torch.nn.Sequential(layer)
        assert "is a YOLO detector" in predict({"model": model.half(), "ema": None}, status=2)[1]


class TestClassNames:
    @pytest.fixture
    def evaluate(self, mtrain, predict, picture, tmp_path):
        """Measures a model against its own detections, labelled by `category_of` their labels."""

        def run(model, categories, category_of, status=0):
            found, _ = predict(model.state_dict(), *SMALL)
            labels = assert_detects_the_same(found, model, picture)
            truth = [
                {"bbox": d["bbox"], "category_id": category_of(label)}
                for d, label in zip(found, labels, strict=True)
                if category_of(label) in categories
            ]
            data = write_data(tmp_path / "data", picture, categories, truth)
            flags = ("--weights", tmp_path / "in.pth", "--data", data, "--cpus", 1, "--json")
            result = mtrain("eval", *flags, *settings(*SMALL), status=status)
            assert status or json.loads(result.stdout)["ap"] == pytest.approx(1)
            return found, labels, result.stderr

        return run

    def test_91_outputs_are_cocos_ids(self, evaluate):
        # Sorted by name and numbered anew, as some tools export COCO.
        names = dict(enumerate(sorted(set(COCO[1:]) - {"N/A"})))
        number = {name: i for i, name in names.items()}
        found, labels, _ = evaluate(
            small_detector(90), names, lambda label: number.get(COCO[label])
        )
        assert len(names) == 80 and ids(found) == labels
        assert [d["category_name"] for d in found] == [COCO[label] for label in labels]

    def test_81_outputs_are_cocos_classes(self, evaluate):
        names = {i: name for i, name in enumerate(COCO) if i and name != "N/A"}
        found, labels, _ = evaluate(small_detector(80), names, lambda label: list(names)[label - 1])
        assert ids(found) == [list(names)[label - 1] for label in labels]

    def test_80_other_classes(self, evaluate):
        names = {i: f"part {i}" for i in range(79)} | {79: "person"}
        assert "in order" in evaluate(small_detector(80), names, lambda label: label - 1)[2]

    def test_ids_that_are_labels(self, evaluate, detector):
        names = {0: "things", 1: "a", 2: "b", 3: "c"}
        assert "ids for labels" in evaluate(detector, names, lambda label: label)[2]

    def test_names_that_do_not_fit_the_weights(self, export, predict, detector, tmp_path):
        torch.save(detector.state_dict(), tmp_path / "in.pth")
        out, _ = export(tmp_path / "in.pth", "out.safetensors")
        with safe_open(out, "pt") as file:
            metadata = file.metadata() | {"mtrain.classes": '[{"id":1,"name":"a"}]'}
        del metadata["mtrain.crc32"]
        save_file(detector.state_dict(), out, metadata)
        assert "names 1 classes, but the weights have 3" in predict(out, status=2)[1]

    def test_another_count(self, evaluate, detector):
        log = evaluate(detector, {1: "a", 2: "b"}, lambda label: label, status=2)[2]
        assert "it has 3 classes and no names for them, but split val has 2" in log


@pytest.fixture
def tune(mtrain, picture, tmp_path):
    """Trains with no rate on those classes; gives the checkpoint, its tensors and the log."""
    config = tmp_path / "still.ini"
    config.write_text(
        "[train]\nsteps = 1\nlr = 0\nbatch = 2\nprecision = fp32\n[data]\nmin_size = 64\n"
        "[roi]\nsamples = 16\n[eval]\nevery = never\n"
    )

    def run(name, weights, classes, *flags):
        data = tmp_path / "-".join(classes)
        if not data.exists():
            write_data(data, picture, dict(enumerate(classes, 1)))
        words = ("--cfg", config, "--weights", weights, "--data", data, "--out", tmp_path / name)
        log = mtrain(*words, "--cpus", 1, *flags).stderr
        path = tmp_path / name / "last.safetensors"
        return path, {n: t for n, t in load_file(path).items() if "optimizer" not in n}, log

    return run


def changed(before, after):
    return {name for name, tensor in before.items() if not torch.equal(tensor, after[name])}


def stored(path, key):
    with safe_open(path, "pt") as file:
        return file.metadata()[key]


class TestFineTuning:
    def test_another_class_count_renews_only_the_last_layers(self, tune, detector, tmp_path):
        plain = detector.state_dict()
        torch.save(plain, tmp_path / "in.pth")
        assert not changed(plain, tune("same", tmp_path / "in.pth", "abc")[1])
        _, tensors, log = tune("fewer", tmp_path / "in.pth", "ab")
        assert changed(plain, tensors) == {name for name in plain if "box_predictor" in name}
        assert "they have 3 classes and the data has 2, so only the last layers start anew" in log

    @pytest.mark.parametrize("background", ["first", "last"])
    def test_rows_follow_their_names(self, tune, detector, tmp_path, background):
        plain = detector.state_dict()
        torch.save(plain, tmp_path / "in.pth")
        first = tune("first", tmp_path / "in.pth", "abc", f"--set=roi.background={background}")[0]
        _, tensors, log = tune("second", first, "cxa", "--set=roi.background=first")
        assert "2 of the same name keep their rows and 1 start anew" in log
        for name, rows in ((SCORES, 1), (DELTAS, 4)):
            before, after = plain[name].split(rows), tensors[name].split(rows)
            assert torch.equal(after[1], before[3]) and torch.equal(after[3], before[1])
            assert not any(torch.equal(after[2], row) for row in before)
        assert torch.equal(tensors[SCORES][0], plain[SCORES][0])
        assert "4 newly initialised" in tune("third", first, "xyz")[2]

    def test_cocos_classes_keep_their_rows(self, tune, tmp_path):
        plain = small_detector(90).state_dict()
        torch.save(plain, tmp_path / "in.pth")
        rows = tune("run", tmp_path / "in.pth", ["sofa", "Dog", "kiwi"])[1][SCORES]
        assert torch.equal(rows[:3], plain[SCORES][[0, COCO.index("couch"), COCO.index("dog")]])

    def test_conventions_reach_later_runs_all_ranks_and_a_resumed_run(
        self, tune, detector, tmp_path
    ):
        torch.save(detector.state_dict(), tmp_path / "in.pth")
        conventions = (
            "model.channel_order=bgr",
            "roi.pool_aligned=true",
            "rpn.sizes=8,16,32,64,96",
        )
        first = tune("first", tmp_path / "in.pth", "abc", *settings(*conventions))[0]
        moving = settings("train.lr=0.01", "train.schedule=constant")
        longer = (*moving, "--set=train.steps=2")
        whole, _, log = tune("whole", first, "abc", *longer)
        for line in ("channel_order = bgr", "pool_aligned = true", "sizes = 8, 16", "width = 8"):
            assert line in stored(whole, "mtrain.config") and line in log
            assert line in (whole.parent / "config.ini").read_text()
        assert (
            tune("ranks", first, "abc", *longer, "--ranks", 2)[0].read_bytes() == whole.read_bytes()
        )

        tune("resumed", first, "abc", *moving)
        first.unlink()
        resumed = tune("resumed", first, "abc", *longer, "--resume", "--ranks", 2)[0]
        assert resumed.read_bytes() == whole.read_bytes()

    def test_the_names_of_transformers(self, tune, detector, tmp_path):
        def rename(name):
            for old, new in (
                (r"^(conv|bn)1", r"embedder.embedder.\1"),
                (r"layer(\d)\.(\d)", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers.{m[2]}"),
                (r"(conv|bn)(\d)", lambda m: f"layer.{int(m[2]) - 1}.{m[1]}"),
                (r"downsample\.(\d)", lambda m: "shortcut." + ("conv", "bn")[int(m[1])]),
            ):
                name = re.sub(old, new, name)
            return "resnet." + name.replace("conv.", "convolution.").replace(
                "bn.", "normalization."
            )

        body = detector.backbone.body.state_dict()
        save_file(renamed(body, rename), tmp_path / "in")
        tensors = tune(
            "run", tmp_path / "in", "ab", *settings("model.fpn_channels=8", "roi.channels=8")
        )[1]
        assert not changed(renamed(body, "backbone.body.{}".format), tensors)

    @pytest.mark.long
    @pytest.mark.parametrize(
        "model", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "microsoft/resnet-50"]
    )
    def test_backbones_from_the_hub(self, tune, model):
        _, tensors, log = tune("run", f"hf:{model}", "ab")
        # microsoft/resnet-50 is a conversion of timm's weights, and so checks our table of names.
        twin = load_file(
            hf_hub_download(
                model.replace("microsoft/resnet-50", "timm/resnet50.a1_in1k"), "model.safetensors"
            )
        )
        body = {f"backbone.body.{n}": t for n, t in twin.items() if not re.search("^fc|tracked", n)}
        assert not changed(body, tensors) and "2 left out" in log

    @pytest.mark.long
    @pytest.mark.parametrize(
        ("model", "kind"), [("facebook/detr-resnet-50", "DETR"), ("facebook/dinov2-small", "ViT")]
    )
    def test_other_models_from_the_hub(self, mtrain, model, kind):
        assert kind in mtrain("eval", "--weights", f"hf:{model}", status=2).stderr


@pytest.fixture
def export(mtrain, tmp_path):
    """Gives the file, and the names that the printed Python defines."""

    def run(weights, name, *assignments):
        out = tmp_path / name
        words = ("export", "--weights", weights, "--out", out, "--json", *settings(*assignments))
        names = {}
        exec(json.loads(mtrain(*words).stdout)["python"], names)
        return out, names

    return run


class TestModelsOut:
    RECIPES = (
        ("out.pth", ("model.norm=batch",)),
        (
            'it\'s "猫".safetensors',
            (
                "model.norm=frozen",
                "model.backbone=resnet50",
                "model.norm_eps=0.01",
                "model.pixel_mean=100,110,120",
                "rpn.ratios=0.7,2",
                "rpn.nms_iou=0.6",
                "rpn.min_side=3",
                "roi.pool_samples=auto",
                "roi.nms_iou=0.4",
            ),
        ),
    )

    @pytest.mark.parametrize(("name", "recipe"), RECIPES, ids=["pth", "safetensors"])
    def test_torchvision_gives_our_detections(
        self, mtrain, export, predict, picture, tmp_path, name, recipe
    ):
        runs.train(mtrain, tmp_path, "train.steps=2", "train.precision=fp32", *recipe, cpus=1)
        ours, _ = predict(tmp_path / "last.safetensors")
        out, names = export(tmp_path / "last.safetensors", name)
        labels = assert_detects_the_same(ours, names["model"], picture)
        assert [names["classes"][label] for label in labels] == [d["category_name"] for d in ours]
        written = torch.load(out, mmap=True) if name.endswith(".pth") else load_file(out)
        assert written.keys() == names["model"].state_dict().keys()
        assert predict(out)[0] == ours

    def test_a_pth_file_is_aligned_and_repeats(self, export, detector, tmp_path, monkeypatch):
        torch.save(detector.state_dict(), tmp_path / "in.pth")
        out, _ = export(tmp_path / "in.pth", "out.pth")
        tensors = torch.load(out, weights_only=True, mmap=True)
        assert not changed(detector.state_dict(), tensors)
        assert all(tensor.data_ptr() % 64 == 0 for tensor in tensors.values())
        assert zipfile.ZipFile(io.BytesIO(out.read_bytes())).testzip() is None
        monkeypatch.setenv("TZ", "Pacific/Auckland")
        assert export(out, "again.pth")[0].read_bytes() == out.read_bytes()

    def test_an_export_with_no_names_takes_those_of_the_data(
        self, mtrain, export, detector, tmp_path
    ):
        torch.save(detector.state_dict(), tmp_path / "in.pth")
        out, _ = export(tmp_path / "in.pth", "out.safetensors", *SMALL)
        flags = ("--weights", out, "--cpus", 1, "--set=data.builtin_val=1")
        assert "the data's, in order" in mtrain("eval", *flags).stderr

    @pytest.mark.parametrize(
        "key", ["model.channel_order=bgr", "roi.pool_aligned=true", "roi.min_side=2"]
    )
    def test_what_torchvision_cannot_compute_is_refused(self, mtrain, detector, tmp_path, key):
        torch.save(detector.state_dict(), tmp_path / "in.pth")
        flags = ("--weights", tmp_path / "in.pth", "--out", tmp_path / "out.pth", f"--set={key}")
        assert key.replace("=", " = ") in mtrain("export", *flags, status=2).stderr
        assert not list(tmp_path.glob("out*"))


@pytest.mark.long
def test_a_full_size_detector_in_and_out(predict, export, shared_data, tmp_path):
    torch.manual_seed(0)
    body = resnet.resnet50(norm_layer=FrozenBatchNorm2d)
    body.load_state_dict(load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")))
    model = detection.FasterRCNN(backbone_utils._resnet_fpn_extractor(body, 3), 91).eval()
    model.roi_heads.box_predictor.cls_score.weight.data *= 6
    photo = tmp_path / "photo.png"
    with Image.open(shared_data("bccd") / "JPEGImages" / "BloodImage_00001.jpg") as original:
        original.resize((1067, 800)).save(photo)

    found, log = predict({"model": model.state_dict()}, "train.precision=fp32", image=photo)
    assert assert_detects_the_same(found, model, photo, least=50) == ids(found)
    assert "--set model.norm_eps=0" in log
    out, names = export(tmp_path / "in.pth", "out.pth")
    assert_detects_the_same(found, names["model"], photo, least=50)
    stock = detection.fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None)
    stock.load_state_dict(torch.load(out, weights_only=True), strict=True)

"""What eval, propose, predict and the report give for masks, proposals and stages."""

import base64
import io
import json
import shutil

import browser
import numpy as np
import pages
import pytest
import runs
import standin
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_predict import contents, listing, numbers, results
from test_report import ILLEGIBLE, assert_plots, figures_of, plotted

SHORT = ("train.steps=2", "train.batch=2", "train.micro_batch=1", "train.precision=fp32")
MASK = ("model.type=mask_rcnn", "mask.channels=8", "mask.layers=1", "mask.pool_size=4")
MASK += ("roi.detections=6", "eval.protocol=voc07")
RPN = (
    "model.type=rpn",
    *(f"rpn.{n}_nms_{u}=150" for n in ("pre", "post") for u in ("train", "test")),
)
SIZES = [(64, 64), (90, 51), (47, 80), (130, 100), (64, 48)]
LAYOUTS = (("--cpus", 3), ("--cpus", 1, "--ranks", 2))
STAGES = """
[eval]
every = 2
[stage.find]
model.type = rpn
train.steps = 4
train.batch = 1
[stage.name]
model.type = fast_rcnn
train.steps = 3
train.batch = 2
"""


def labels(data, split="val"):
    return data / split / "_annotations.coco.json"


def write_split(data, split, first_id):
    (data / split).mkdir(parents=True)
    coco = {"images": [], "annotations": []}
    coco["categories"] = [{"id": 3, "name": "kite"}, {"id": 7, "name": "sail"}]
    for number, (width, height) in enumerate(SIZES, first_id):
        coarse = np.random.default_rng(number).integers(0, 256, (6, 6, 3), np.uint8)
        name = f"photo{number}.png"
        Image.fromarray(coarse).resize((width, height)).save(data / split / name)
        coco["images"].append({"id": number, "file_name": name, "width": width, "height": height})
        shape = {"bbox": [4, 6, 36, 34], "segmentation": [[4, 6, 40, 20, 10, 40]]}
        owner = {"id": number, "image_id": number, "category_id": (3, 7)[number % 2]}
        coco["annotations"].append(shape | owner)
    labels(data, split).write_text(json.dumps(coco))


def near(result, number):
    """An object that a result matches more or less well."""
    x, y, width, height = result["bbox"]
    truth = {"id": number + 1, "iscrowd": 0, "area": width * height}
    truth |= {key: result[key] for key in ("image_id", "category_id")}
    truth["bbox"] = [x, y, width * (1 - number % 4 / 7), height]
    if "segmentation" in result:
        pixels = rle.decode(result["segmentation"])
        pixels[:, int(x + width * (1 - number % 5 / 7)) :] = 0
        mask = rle.encode(pixels)
        truth["segmentation"] = {"size": mask["size"], "counts": mask["counts"].decode()}
    return truth


class Model:
    """A barely trained one, whose validation objects are made from its own results."""

    def __init__(self, mtrain, root, settings, every):
        self.mtrain, self.data, self.out = mtrain, root / "data", root / "run"
        self.weights, self.file = self.out / "last.safetensors", root / "results.json"
        write_split(self.data, "train", 10)
        write_split(self.data, "val", 20)
        flags = ["--data", self.data, "--overwrite"]
        runs.train(mtrain, self.out, *SHORT, *settings, cpus=1, flags=flags)
        self.run("eval", "--results", self.file)
        truth = json.loads(labels(self.data).read_text())
        chosen = json.loads(self.file.read_text())[::every]
        truth["annotations"] = [near(result, i) for i, result in enumerate(chosen)]
        labels(self.data).write_text(json.dumps(truth))
        self.truth = truth
        runs.train(mtrain, self.out, *SHORT, *settings, "eval.every=1", cpus=1, flags=flags)
        self.metrics = json.loads(self.run("eval", "--results", self.file, "--json").stdout)
        self.results = json.loads(self.file.read_text())

    def run(self, command, *words, program=None, **options):
        devices = [] if {"--cpus", "--gpus"} & set(words) else ["--cpus", 1]
        common = ["--weights", self.weights, "--data", self.data, *devices]
        return (program or self.mtrain)(command, *common, *words, **options)

    def evaluations(self):
        return [line for line in runs.lines(self.out) if "loss" not in line]


@pytest.fixture(scope="module")
def masks(mtrain, tmp_path_factory):
    return Model(mtrain, tmp_path_factory.mktemp("masks"), MASK, every=2)


@pytest.fixture(scope="module")
def rpn(mtrain, tmp_path_factory):
    return Model(mtrain, tmp_path_factory.mktemp("rpn"), RPN, every=23)


@pytest.fixture(scope="module")
def proposed(rpn):
    path = rpn.data.parent / "all.proposals"
    return path, json.loads(rpn.run("propose", "--out", path, "--json").stdout)


@pytest.fixture(scope="module")
def fast(mtrain, rpn, proposed, tmp_path_factory):
    """Runs a command with a Fast R-CNN."""
    out = tmp_path_factory.mktemp("fast")
    flags = ["--data", rpn.data, "--proposals", proposed[0]]
    runs.train(mtrain, out, *SHORT, "model.type=fast_rcnn", "eval.every=2", cpus=1, flags=flags)

    def run(command, *words, cpus=1, **options):
        weights = out / "last.safetensors"
        return mtrain(command, "--weights", weights, "--cpus", cpus, *words, **options)

    run.out = out
    return run


@pytest.fixture(scope="module")
def staged(mtrain, rpn, tmp_path_factory):
    root = tmp_path_factory.mktemp("staged")
    (root / "stages.ini").write_text(f"extends = {runs.TINY}\n{STAGES}")
    words = runs.arguments(root / "run", SHORT[2:], root / "stages.ini")
    mtrain(*words, "--data", rpn.data, "--cpus", 1)
    return root / "run"


def coco_stats(data, file, kind):
    truth = COCO(labels(data))
    truth.dataset.setdefault("info", {})
    evaluation = COCOeval(truth, truth.loadRes(str(file)), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats


def ious(found, objects):
    return rle.iou([r["bbox"] for r in found], [o["bbox"] for o in objects], [0] * len(objects))


def of_image(entries, image):
    return [entry for entry in entries if entry["image_id"] == image["id"]]


def average_recall(truth, found, limit):
    best = []
    for image in truth["images"]:
        table = ious(of_image(found, image)[:limit], of_image(truth["annotations"], image))
        for _ in range(table.shape[1]):
            row, column = np.unravel_index(table.argmax(), table.shape)
            best.append(table[row, column])
            table[row], table[:, column] = -1, -1
    return np.mean(np.array(best)[:, None] >= np.linspace(0.5, 0.95, 10))


def test_box_and_mask_figures_are_pycocotools_on_the_results_file(mtrain, masks):
    for kind, key in (("bbox", "stats"), ("segm", "mask_stats")):
        expected = coco_stats(masks.data, masks.file, kind)
        assert 0.05 < expected[0] < 0.95
        np.testing.assert_allclose(masks.metrics[key], expected, rtol=0, atol=1e-9)
    words = ["--truth", masks.data, "--results", masks.file, "--metric", "voc07", "--json"]
    assert json.loads(mtrain("score", *words).stdout)["voc_ap"] == masks.metrics["voc_ap"] > 0


def test_recall_is_that_of_the_results_file(rpn):
    assert "ap" not in rpn.metrics and rpn.metrics["ar100"] < rpn.metrics["ar1000"] < 1
    for limit in (100, 1000):
        expected = average_recall(rpn.truth, rpn.results, limit)
        assert rpn.metrics[f"ar{limit}"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", ["masks", "rpn"])
def test_training_logs_evals_figures(name, request):
    model = request.getfixturevalue(name)
    keys = {"masks": ["ap", "ap50", "mask_ap", "mask_ap50", "voc_ap"], "rpn": ["ar100", "ar1000"]}
    events = EventAccumulator(str(model.out)).Reload()
    first, last = model.evaluations()
    for key in keys[name]:
        assert last[key] == model.metrics[key]
        logged = [(event.step, event.value) for event in events.Scalars(f"val/{key}")]
        assert logged == [(1, np.float32(first[key])), (2, np.float32(last[key]))]


def test_a_resumed_rpn_logs_no_evaluation_twice(mtrain, rpn, tmp_path):
    out = shutil.copytree(rpn.out, tmp_path / "run")
    mtrain("--resume", "--out", out, "--cpus", 1)
    assert runs.lines(out) == runs.lines(rpn.out)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["masks", "rpn"])
def test_eval_is_the_same_on_any_workers(name, layout, request, tmp_path):
    model = request.getfixturevalue(name)
    run = model.run("eval", *layout, "--results", tmp_path / "r.json", "--json")
    assert json.loads(run.stdout) == model.metrics
    assert (tmp_path / "r.json").read_bytes() == model.file.read_bytes()


@pytest.mark.parametrize("name", ["masks", "rpn"])
def test_predict_gives_evals_results_on_any_workers(name, request, tmp_path):
    model = request.getfixturevalue(name)
    for cpus in (1, 3):
        model.run("predict", "--threshold", 0, "--cpus", cpus, "--out", tmp_path / str(cpus))
    found = results(tmp_path / "1")
    assert [{key: r[key] for key in model.results[0]} for r in found] == model.results
    assert contents(tmp_path / "1") == contents(tmp_path / "3")
    names = {"masks": ["kite", "sail"], "rpn": ["object"]}[name]
    assert [c["name"] for c in listing(tmp_path / "1")["categories"]] == names


def test_a_mask_is_drawn_translucently_and_nowhere_else(masks, tmp_path):
    photo = masks.data / "val" / "photo23.png"
    words = [photo, "--threshold", 0, "--set", "roi.detections=1"]
    for name, threshold in (("none", 0.999), ("whole", 0.001)):
        masks.run(
            "predict", *words, "--set", f"mask.threshold={threshold}", "--out", tmp_path / name
        )
    bare, drawn = (np.array(Image.open(tmp_path / n / photo.name), int) for n in ("none", "whole"))
    assert not rle.decode(results(tmp_path / "none")[0]["segmentation"]).any()
    inside = rle.decode(results(tmp_path / "whole")[0]["segmentation"]).astype(bool)
    assert (bare == drawn)[~inside].all()
    tinted = inside & (bare != drawn).any(2)
    colours = (drawn[tinted] - 0.6 * bare[tinted]) / 0.4
    alike = (np.abs(colours - np.median(colours, 0)) <= 3).all(1)
    assert alike.mean() > 0.6 and np.ptp(bare[tinted], axis=0).min() > 10


def test_propose_covers_both_splits_on_any_workers(rpn, proposed, tmp_path):
    path, summary = proposed
    assert [(s["name"], s["images"]) for s in summary["splits"]] == [("train", 5), ("val", 5)]
    val = summary["splits"][1]
    assert val["proposals"] == len(rpn.results)
    assert [val["ar100"], val["ar1000"]] == [rpn.metrics["ar100"], rpn.metrics["ar1000"]]
    for layout in LAYOUTS:
        run = rpn.run("propose", *layout, "--out", tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == path.read_bytes()
        assert run.stdout.count(f"average recall {val['ar100']:.3f} at 100") >= 1


def test_a_detector_proposes_with_its_rpn(masks, tmp_path):
    words = ["--split", "val", "--set", "rpn.post_nms_train=7", "--json"]
    (split,) = json.loads(masks.run("propose", *words, "--out", tmp_path / "p").stdout)["splits"]
    assert (split["name"], split["proposals"]) == ("val", 5 * 7)


def test_fast_rcnn_on_proposed_and_on_converted_proposals(mtrain, rpn, fast, proposed, tmp_path):
    converted, file = tmp_path / "val.proposals", tmp_path / "r.json"
    words = ["--proposals", rpn.file, "--data", rpn.data, "--out", converted]
    assert "--split converts one alone" in mtrain("propose", *words, status=2).stderr
    mtrain("propose", *words, "--split", "val")
    found = []
    for source, cpus in ((rpn.file, 1), (converted, 1), (proposed[0], 3)):
        words = ["--data", rpn.data, "--proposals", source]
        metrics = json.loads(fast("eval", *words, "--results", file, "--json", cpus=cpus).stdout)
        found.append(json.loads(file.read_text()))
    assert found[0] == found[1] != []
    np.testing.assert_allclose(metrics["stats"], coco_stats(rpn.data, file, "bbox"), atol=1e-9)
    assert runs.lines(fast.out)[-1]["ap"] == metrics["ap"] > 0
    fast("predict", *words, "--threshold", 0.05, "--out", tmp_path / "out")
    assert numbers(results(tmp_path / "out")) == found[2]


def test_loose_images_get_their_own_proposals(rpn, fast, tmp_path):
    """The two commands number the images differently, so only their names can match them."""
    photos = sorted((rpn.data / "val").glob("*.png"))
    words = ["--weights", rpn.weights, "--set", "rpn.post_nms_test=1", "--cpus", 1]
    rpn.mtrain("predict", *photos, *words, "--threshold", 0, "--out", tmp_path / "rpn")
    words = ["--proposals", tmp_path / "rpn" / "results.json", "--threshold", 0]
    fast("predict", *photos[2:], *words, "--out", tmp_path / "fast")
    given = {r["file_name"]: r for r in results(tmp_path / "rpn")}
    found = results(tmp_path / "fast")
    assert {r["file_name"] for r in found} == set(map(str, photos[2:]))
    assert all(ious([r], [given[r["file_name"]]]) > 0.8 for r in found)


def test_mistakes(mtrain, rpn, fast, proposed, tmp_path):
    out = ["--data", rpn.data, "--out", tmp_path / "out"]
    for command, words in (("eval", out[:2]), ("predict", out)):
        assert "no RPN, so it needs --proposals" in fast(command, *words, status=2).stderr
    assert "no RPN, so it proposes nothing" in fast("propose", *out, status=2).stderr
    assert "give --weights to make" in mtrain("propose", *out, status=2).stderr
    for message, words in {
        "not both": ["--proposals", proposed[0], *out[2:]],
        "is one of the inputs": ["--out", rpn.weights],
        "end its name with .proposals": ["--out", tmp_path / "p.pkl"],
        "absent": ["--out", tmp_path / "absent" / "p"],
    }.items():
        assert message in rpn.run("propose", *words, status=2).stderr
    assert not list(tmp_path.iterdir())
    assert "--proposals is not used" in rpn.run("eval", "--proposals", proposed[0]).stderr


def test_an_unreadable_image_gets_no_proposals_if_it_may_be_skipped(mtrain, rpn, tmp_path):
    data = shutil.copytree(rpn.data, tmp_path / "data")
    photo = data / "val" / "photo21.png"
    whole = photo.read_bytes()
    photo.write_bytes(whole[:200] + bytes(100) + whole[300:])
    words = ["--weights", rpn.weights, "--data", data, "--split", "val", "--out", tmp_path / "p"]
    words += ["--cpus", 1, "--ranks", 2, "--json", "--set"]
    assert photo.name in mtrain("propose", *words, "data.skip_unreadable=0", status=2).stderr
    assert not (tmp_path / "p").exists()
    (split,) = json.loads(mtrain("propose", *words, "data.skip_unreadable=1").stdout)["splits"]
    assert split["proposals"] == sum(r["image_id"] != 21 for r in rpn.results)


def test_the_page_of_masks(masks):
    page = pages.read(masks.out / "report.html")
    figures = figures_of(page)
    for name, key in {"Mask AP": "mask_ap", "Mask AP50": "mask_ap50", "VOC AP": "voc_ap"}.items():
        assert figures[name][0] == f"{masks.metrics[key]:.3f}"
    keys = ("ap", "ap50", "ap75", "mask_ap", "mask_ap50", "voc_ap")
    for line, key in zip(plotted(page, "Average precision"), keys, strict=True):
        assert_plots(line, masks.evaluations(), key)
    assert_plots(*plotted(page, "loss_mask"), runs.steps(masks.out), "loss_mask")
    shown = {row[0]: row[4:6] for row in page.one(".classes").rows()}
    for c in masks.metrics["classes"]:
        assert not c["objects"] or shown[c["name"]] == [
            f"{c[k]:.3f}" for k in ("mask_ap", "voc_ap")
        ]

    ids = {image["file_name"]: image for image in masks.truth["images"]}
    for picture in page.one("#pictures").all("img"):
        name = picture.attributes["alt"]
        jpeg = Image.open(io.BytesIO(base64.b64decode(picture.attributes["src"].split(",")[1])))
        change = np.abs(np.array(jpeg, int) - np.array(Image.open(masks.data / "val" / name)))
        entries = of_image(masks.results + masks.truth["annotations"], ids[name])
        kept = [e for e in entries if e.get("score", 1) >= masks.metrics["threshold"]]
        inside = np.any([rle.decode(entry["segmentation"]) for entry in kept], 0)
        assert change[inside].mean() > 2 * change[~inside].mean()


def test_the_page_of_an_rpn(rpn):
    page = pages.read(rpn.out / "report.html")
    figures, keys = figures_of(page), ("ar100", "ar1000")
    assert not {"AP", "Best F1"} & set(figures) and not page.all("#confusions")
    recalls = [f"{rpn.metrics[key]:.3f}" for key in keys]
    assert [figures[key.replace("ar", "AR@")][0] for key in keys] == recalls
    assert page.one("#averages").rows()[0] == ["Average recall", *recalls]
    for line, key in zip(plotted(page, "Average recall"), keys, strict=True):
        assert_plots(line, rpn.evaluations(), key)

    captions = {
        c.one("bdi").text: c.one(".soft").text for c in page.one("#pictures").all("figcaption")
    }
    all_covered = []
    for image in rpn.truth["images"]:
        table = ious(of_image(rpn.results, image)[:100], of_image(rpn.truth["annotations"], image))
        covered = table.max(0) >= 0.5
        assert captions[image["file_name"]] == f"{covered.sum()} covered, {(~covered).sum()} missed"
        all_covered += list(covered)
    share = f"{np.mean(all_covered):.3f}"
    assert page.one("#covered").rows() == [["kite", str(len(all_covered)), "", share]]


def test_the_page_and_the_events_of_stages(staged):
    page, steps = pages.read(staged / "report.html"), runs.steps(staged)
    assert "Finished step 7 of 7, stage 2 of 2: name, epoch 1.2" in page.one("header").text
    assert page.one("#stages").one("h3").text.startswith("find steps 1 to 4")
    assert page.all("#confusions") and not page.all("#recall")
    for name, part, title, keys, terms in (
        ("find", "#stages", "Average recall", ["ar100", "ar1000"], []),
        ("name", "#training", "Average precision", ["ap", "ap50", "ap75"], ["loss_box_reg"]),
    ):
        own = [r | {"step": r["stage_step"]} for r in runs.lines(staged) if r["stage"] == name]
        for key in ("loss", *terms):
            line = plotted(page.one(part), "Loss" if key == "loss" else key)
            assert_plots(*line, [r for r in own if key in r], key)
        assert len(plotted(page.one(part), title)) == len(keys)
        legend = [figure.text for figure in page.one(part).one(".legend").all(".soft")]
        assert legend == [f"{own[-1][key]:.3f}" for key in keys]
    assert "loss_objectness" not in page.one("#training").text

    events = EventAccumulator(str(staged)).Reload()
    assert not [tag for tag in events.Tags()["scalars"] if "stage" in tag or "batch" in tag]
    speeds = [(r["step"], np.float32((1 + (r["step"] > 4)) / r["step_seconds"])) for r in steps]
    assert [(e.step, e.value) for e in events.Scalars("train/images_per_second")] == speeds
    assert [[e.step for e in events.Scalars(f"val/{k}")] for k in ("ar100", "ap")] == [
        [2, 4],
        [6, 7],
    ]


@pytest.mark.long
@standin.needs_standin
def test_on_simulated_gpus(masks, tmp_path):
    for gpus in ("0", "0,1,2"):
        out = tmp_path / gpus
        words = {"predict": ["--threshold", 0, "--out", out], "eval": ["--results", out / "eval"]}
        for command, more in (words | {"propose": ["--out", out / "proposals"]}).items():
            masks.run(command, *more, "--gpus", gpus, program=standin.run_standin)
    assert contents(tmp_path / "0") == contents(tmp_path / "0,1,2")
    expected = json.loads((tmp_path / "0" / "eval").read_text())
    assert [{key: r[key] for key in expected[0]} for r in results(tmp_path / "0")] == expected


@pytest.mark.long
@pytest.mark.skipif(not browser.PROGRAM, reason="Chromium is not installed")
def test_in_a_browser(masks, rpn, staged, tmp_path):
    with browser.tab(tmp_path) as tab:
        for out in (masks.out, rpn.out, staged):
            for width in (1400, 360):
                tab.open(out / "report.html", width, "light")
                sizes = tab.evaluate("[innerWidth, document.documentElement.scrollWidth]")
                assert sizes == [width, width] and tab.evaluate(ILLEGIBLE) == []
                assert not tab.seen("Log.entryAdded")

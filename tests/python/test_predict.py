"""`mtrain predict`: its numbers against eval's, and its pictures against Pillow."""

import json
import os
import shutil
import signal
import subprocess
import time
import unicodedata

import numpy as np
import pytest
import runs
import standin
from PIL import Image, ImageDraw, ImageFont, ImageOps, features
from pycocotools.coco import COCO
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

TRAINING = ("train.steps=6", "train.batch=2", "train.micro_batch=1", "train.precision=fp32")
ALL = ("--threshold", 0)
ONE = (*ALL, "--set", "roi.detections=1")
NUMBERS = ("image_id", "category_id", "bbox", "score")


def noise(width=40, height=30, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or noise()).save(path, **options)
    return path


def results(out):
    return json.loads((out / "results.json").read_text())


def listing(out):
    return json.loads((out / "images.json").read_text())


def numbers(entries):
    return [{key: entry[key] for key in NUMBERS} for entry in entries]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def pictures(out):
    return sorted(set(contents(out)) - {"results.json", "images.json"})


def metadata(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def edited(source, target, **changes):
    kept = {key: value for key, value in metadata(source).items() if key != "mtrain.crc32"}
    save_file(load_file(source), target, kept | {f"mtrain.{k}": v for k, v in changes.items()})
    return target


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return runs.write_photos(tmp_path_factory.mktemp("data"), (("train", 4), ("val", 5)))


@pytest.fixture(scope="module")
def run(mtrain, data, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    runs.train(mtrain, out, *TRAINING, "eval.every=3", cpus=1, flags=["--data", data])
    return out


@pytest.fixture
def predict(mtrain, run, tmp_path):
    """Runs in tmp_path, and writes to its "out" unless told otherwise."""

    def call(*words, weights=run / "best.safetensors", **options):
        common = ["predict", "--weights", weights, "--out", "out", "--cpus", 1]
        return mtrain(*common, *words, cwd=tmp_path, **options)

    return call


def evaluated(program, run, data, tmp_path, *words):
    path = tmp_path / "eval.json"
    program(
        "eval", "--weights", run / "best.safetensors", "--data", data, "--results", path, *words
    )
    return json.loads(path.read_text())


def test_detections_are_evals_above_the_threshold(mtrain, predict, run, data, tmp_path):
    expected = evaluated(mtrain, run, data, tmp_path, "--cpus", 1)
    threshold = sorted(entry["score"] for entry in expected)[len(expected) // 2]
    summary = predict(data / "val", "--threshold", repr(threshold), "--json").stdout
    kept = [entry for entry in expected if entry["score"] >= threshold]
    assert 0 < len(kept) < len(expected)
    assert numbers(results(tmp_path / "out")) == kept
    assert json.loads(summary) == {
        "images": 5,
        "images_without_detections": 5 - len({entry["image_id"] for entry in kept}),
        "unreadable": 0,
        "detections": len(kept),
        "threshold": threshold,
        "out": "out",
    }
    predict(data / "val", "--threshold", repr(threshold), "--cpus", 3, "--out", "three")
    assert contents(tmp_path / "three") == contents(tmp_path / "out")


def test_scaled_jpegs_are_evals_too_and_drawn_at_full_size(mtrain, predict, run, data, tmp_path):
    small = ("--set", "data.scaled_jpeg=true", "--set", "eval.min_size=32")
    predict(data / "val", "--threshold", 0.05, *small)
    expected = evaluated(mtrain, run, data, tmp_path, "--cpus", 1, *small)
    assert numbers(results(tmp_path / "out")) == expected != []
    assert Image.open(tmp_path / "out" / "0.jpg").size == (64, 64)


def test_letterboxed_detections_are_evals_and_on_the_picture(mtrain, predict, run, tmp_path):
    data = runs.write_photos(tmp_path / "wide", (("val", 2),), height=27)
    letterbox = ("--set", "data.letterbox=true", "--set", "eval.min_size=96")
    predict(data / "val", "--threshold", 0.05, *letterbox)
    expected = evaluated(mtrain, run, data, tmp_path, "--cpus", 1, *letterbox)
    assert numbers(results(tmp_path / "out")) == expected != []
    x, y, width, height = np.array([entry["bbox"] for entry in expected]).T
    assert min(x.min(), y.min()) >= 0 and height.min() > 0
    assert (y + height).max() == pytest.approx(27, abs=0.01) and (x + width).max() < 64.01


@standin.needs_standin
def test_on_simulated_gpus(run, data, tmp_path):
    expected = evaluated(standin.run_standin, run, data, tmp_path, "--gpus", 0)
    for gpus in ("0", "0,1,2"):
        words = ["--weights", run / "best.safetensors", "--threshold", 0.05, "--gpus", gpus]
        standin.run_standin("predict", data / "val", *words, "--out", tmp_path / gpus)
    assert numbers(results(tmp_path / "0")) == expected != []
    assert contents(tmp_path / "0") == contents(tmp_path / "0,1,2")


def test_a_threshold_below_the_models_own(predict, data, tmp_path):
    predict(data / "val", "--threshold", 0.05)
    predict(data / "val", "--threshold", 0.05, "--set", "roi.score_threshold=0.999", "--out", "b")
    assert results(tmp_path / "b") == results(tmp_path / "out") != []


def test_the_default_threshold_and_its_source(predict, run, data, tmp_path):
    def default(weights):
        done = predict(data / "val" / "0.jpg", "--json", "--no-pictures", weights=weights)
        return json.loads(done.stdout)["threshold"], done.stderr.splitlines()[0]

    logged = {line["step"]: line["threshold"] for line in runs.lines(run) if "ap" in line}
    best = metadata(run / "best.safetensors")
    assert float(best["mtrain.threshold"]) == logged[int(best["mtrain.step"])]
    assert "mtrain.threshold" not in metadata(run / "last.safetensors")

    threshold, source = default(shutil.copy(run / "best.safetensors", tmp_path))
    assert threshold == float(best["mtrain.threshold"]) and source.endswith("best.safetensors")
    threshold, source = default(run / "last.safetensors")
    assert threshold == logged[6] and "step 6" in source and source.endswith("metrics.jsonl")

    moved = shutil.copy(run / "last.safetensors", tmp_path)
    others = '{"step":3,"threshold":0.3}\n{"step":6,"threshold":null}\n{"step":6,"threshold":0.1'
    (tmp_path / "metrics.jsonl").write_text(others)
    threshold, source = default(moved)
    assert threshold == 0.5 and "no validation" in source

    wrong = edited(moved, tmp_path / "wrong.safetensors", threshold="7")
    assert "mtrain.threshold" in predict(data / "val", weights=wrong, status=2).stderr


def test_results_go_into_score_and_pycocotools(mtrain, predict, run, data, tmp_path):
    renumbered = shutil.copytree(data, tmp_path / "data")
    truth = renumbered / "val" / "_annotations.coco.json"
    coco = json.loads(truth.read_text())
    coco["categories"][0]["id"] = 44
    for image, annotation in zip(coco["images"], coco["annotations"], strict=True):
        image["id"] = annotation["image_id"] = 100 - image["id"]
        annotation["category_id"] = 44
    truth.write_text(json.dumps(coco))
    out = tmp_path / "out"

    predict("--data", "data", "--threshold", 0.05)
    expected = evaluated(mtrain, run, renumbered, tmp_path, "--cpus", 1)
    assert numbers(results(out)) == expected
    assert {(e["image_id"], e["file_name"], e["category_name"]) for e in results(out)} == {
        (100 - i, f"{i}.jpg", "thing") for i in range(5)
    }
    scores = [
        mtrain("score", "--truth", truth, "--results", path, "--json").stdout
        for path in (out / "results.json", tmp_path / "eval.json")
    ]
    assert scores[0] == scores[1]
    assert len(COCO(out / "images.json").loadRes(str(out / "results.json")).anns) == len(expected)

    log = predict("data/val/3.jpg", "data/train/3.jpg", "--data", "data").stderr
    assert [image["id"] for image in listing(out)["images"]] == [101, 97]
    assert "data/train/3.jpg" in log


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (["000000000139.png", "7.png"], [139, 7]),
        (["007.png", "7.png"], [1, 2]),
        (["7.png", "a.png"], [1, 2]),
    ],
)
def test_ids_and_images_without_detections(predict, tmp_path, names, ids):
    for name in names:
        save(tmp_path / "in" / name)
    predict("in", "--threshold", 1, "--no-pictures")
    assert results(tmp_path / "out") == pictures(tmp_path / "out") == []
    assert listing(tmp_path / "out") == {
        "images": [
            {"id": number, "file_name": f"in/{name}", "width": 40, "height": 30, "detections": 0}
            for name, number in zip(names, ids, strict=True)
        ],
        "unreadable": [],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": [],
        "info": {"version": 1, "threshold": 1, "stopped": False},
    }


def test_every_exif_orientation_is_turned_upright(predict, tmp_path):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        stored = save(tmp_path / "stored" / f"{orientation}.png", format="JPEG", exif=exif)
        save(tmp_path / "upright" / stored.name, ImageOps.exif_transpose(Image.open(stored)))
    predict("stored", *ONE)
    predict("upright", *ONE, "--out", "expected")
    assert numbers(results(tmp_path / "out")) == numbers(results(tmp_path / "expected")) != []
    for orientation in range(1, 9):
        ours, expected = (tmp_path / out / f"{orientation}.png" for out in ("out", "expected"))
        assert ours.read_bytes() == expected.read_bytes()
        assert Image.open(ours).size == ((30, 40) if orientation > 4 else (40, 30))


def without_fonts(tmp_path):
    (tmp_path / "fonts.conf").write_text(
        f"<fontconfig><cachedir>{tmp_path}</cachedir></fontconfig>"
    )
    return os.environ | {"FONTCONFIG_FILE": str(tmp_path / "fonts.conf")}


def test_boxes_are_drawn_where_the_results_say_also_without_a_font(predict, tmp_path):
    expected = noise(400, 300)
    save(tmp_path / "in" / "a.png", expected)
    save(tmp_path / "in" / "b.jpg", expected, format="PNG")
    log = predict("in", *ALL, "--set", "roi.detections=3", env=without_fonts(tmp_path)).stderr
    assert log.count("fonts-dejavu-core") == 1
    for entry in results(tmp_path / "out")[:3]:
        x, y, width, height = entry["bbox"]
        corners = [round(x), round(y), round(x + width) - 1, round(y + height) - 1]
        ImageDraw.Draw(expected).rectangle(corners, outline=(48, 149, 242), width=2)
    assert np.array_equal(Image.open(tmp_path / "out" / "a.png"), expected)
    jpeg = Image.open(tmp_path / "out" / "b.jpg")
    assert jpeg.format == "JPEG" and np.abs(np.array(jpeg, int) - expected).mean() < 8


def font_with(text):
    """The file of the sans-serif font that has the text's first character."""
    if shutil.which("fc-match"):
        wish = f":charset={ord(text[0]):x}"
        if subprocess.check_output(["fc-list", wish]):
            return subprocess.check_output(["fc-match", "-f", "%{file}", f"sans-serif{wish}"])
    pytest.skip(f"fc-match knows no font for {text}")


def shape_of(ink):
    ink = ink.crop(ink.getbbox())
    return ink.width / ink.height, np.array(ink.resize((32, 8), Image.BOX), float).ravel()


@pytest.mark.parametrize("name", ['<b>"x"&%s', "собака", "猫と犬", "حافلة", "שולחן"])
def test_names_show_as_typed(predict, run, tmp_path, name):
    font = ImageFont.truetype(font_with(name), 24)
    backwards = unicodedata.bidirectional(name[0]) in ("R", "AL")
    if backwards and not features.check("raqm"):
        pytest.skip("this Pillow cannot set text from right to left")
    classes = json.dumps([{"id": 1, "name": name}])
    weights = edited(run / "best.safetensors", tmp_path / "named.safetensors", classes=classes)
    save(tmp_path / "a.png", Image.new("RGB", (1000, 1000), "white"))
    assert "warning" not in predict("a.png", *ONE, weights=weights).stderr
    assert results(tmp_path / "out")[0]["category_name"] == name

    # Only the black text has less blue than the label has. The score is its last word.
    ink = Image.open(tmp_path / "out" / "a.png").getchannel("B").point(lambda v: 255 * (v < 121))
    expected = Image.new("1", (400, 60))
    score = results(tmp_path / "out")[0]["score"]
    ImageDraw.Draw(expected).text((5, 5), name, 1, font)
    ink = ink.crop(ink.getbbox())
    digits = ImageFont.truetype(font_with("0"), 24).getlength(f" {score:.2f}")
    left = digits - 4 if backwards else 0
    ours = shape_of(ink.crop((left, 0, left + ink.width - digits + 4, ink.height)))
    theirs = shape_of(expected.convert("L"))
    assert ours[0] == pytest.approx(theirs[0], rel=0.15)
    assert np.corrcoef(ours[1], theirs[1])[0, 1] > 0.7


@pytest.fixture
def tree(tmp_path):
    for name in ("a.jpg", "sub/a.jpg", "sub/deep/b.png", ".hidden/c.png", "sub/.d.png"):
        save(tmp_path / "in" / name)
    (tmp_path / "in" / "a.txt").write_text("0 0.5 0.5 0.2 0.2")
    (tmp_path / "in" / "sub" / "loop").symlink_to("..")
    os.mkfifo(tmp_path / "in" / "pipe")
    save(tmp_path / "set [2]" / "a.jpg")


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["in"], ["a.jpg", "sub/a.jpg", "sub/deep/b.png"]),
        (["in/", "./in/a.jpg", "in/../in/a.jpg"], ["a.jpg", "sub/a.jpg", "sub/deep/b.png"]),
        (["in/sub/.d.png"], [".d.png"]),
        (["in/a.jpg", "set [2]/a.jpg"], ["in/a.jpg", "set [2]/a.jpg"]),
        (["in/a.*"], ["a.jpg"]),
        (["in/**/a.jpg"], ["a.jpg", "sub/a.jpg"]),
        (["**/*.png"], ["b.png"]),
        (["~/in/sub/*.jpg"], ["a.jpg"]),
        (["set [2]/*"], ["a.jpg"]),
        (["i?/su[a-z]/deep"], ["b.png"]),
    ],
)
def test_files_folders_and_patterns(predict, tree, tmp_path, sources, expected):
    predict(*sources, env=without_fonts(tmp_path) | {"HOME": str(tmp_path)})
    assert pictures(tmp_path / "out") == expected
    assert len(listing(tmp_path / "out")["images"]) == len(expected)


@pytest.mark.parametrize("sources", [["."], ["**/*.png"], ["*"], ["a.png", "out"]])
def test_the_output_folder_is_not_searched(predict, tmp_path, sources):
    save(tmp_path / "a.png")
    save(tmp_path / "out" / "earlier.png")
    predict(*sources)
    assert [image["picture"] for image in listing(tmp_path / "out")["images"]] == ["a.png"]


def test_odd_names_give_distinct_pictures(predict, tmp_path):
    names = {
        "A.PNG": "A.PNG",
        "a.png": "a-2.png",
        "b": "b-2.jpg",
        "b.jpg": "b.jpg",
        "results.json": "results.json.jpg",
        '-<b>"x"& 猫\n%s\\.jpeg': '-<b>"x"& 猫\n%s\\.jpeg',
        "猫" * 83 + "1.png": "猫" * 73 + ".png",
        "猫" * 83 + "2.png": "猫" * 73 + "-2.png",
    }
    for name in names:
        save(tmp_path / "in" / name, format="PNG")
    save(tmp_path / "in" / "wide.jpg", noise(65501, 1), format="PNG")
    save(tmp_path / "in" / os.fsdecode(b"\xff.png"))
    names |= {"wide.jpg": "wide.jpg.png", "\ufffd.png": "\ufffd.png"}
    predict("in")
    images = listing(tmp_path / "out")["images"]
    assert {image["file_name"][3:]: image["picture"] for image in images} == names
    written = [os.fsencode(name).decode(errors="replace") for name in pictures(tmp_path / "out")]
    assert sorted(written) == sorted(names.values())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["in/a.png", "--out", "in"], "in/a.png: is an input"),
        (["in", "--out", "link"], "found no images"),
        (["in/*.png", "--out", "link"], "link/a.png: is an input"),
        (["in", "--out", "in/a.png"], "is an input"),
        (["in", "--out", "in/a.png/out"], "cannot create the folder"),
        (["absent.png"], "absent.png: cannot open"),
        (["in", "--split", "val"], "--split needs --data"),
        ([], "name some images"),
    ],
)
def test_refusals_change_nothing(predict, tmp_path, words, message):
    save(tmp_path / "in" / "a.png")
    (tmp_path / "link").symlink_to("in")
    before = contents(tmp_path)
    done = predict(*words, status=2)
    assert message in done.stderr and not done.stdout
    assert contents(tmp_path) == before and not (tmp_path / "out").exists()


def test_unreadable_images_are_named_and_the_rest_done(predict, tmp_path):
    whole = save(tmp_path / "in" / "whole.jpg", noise(200, 200)).read_bytes()
    (tmp_path / "in" / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "in" / "empty.png").touch()
    (tmp_path / "in" / "broken-link.png").symlink_to("nowhere")
    save(tmp_path / "in" / "other.bmp")
    (tmp_path / "notes.txt").write_text("no image")
    done = predict("in", "notes.txt", "absent.jpg", "*.gif", *ONE, "--json", status=2)
    causes = {
        "in/cut.jpg": "cut short",
        "in/empty.png": "empty",
        "in/broken-link.png": "cannot open",
        "in/other.bmp": "BMP",
        "notes.txt": "not a JPEG or PNG",
        "absent.jpg": "cannot open",
        "*.gif": "nothing matches",
    }
    listed = {e["file_name"]: e["error"] for e in listing(tmp_path / "out")["unreadable"]}
    assert listed.keys() == causes.keys() and json.loads(done.stdout)["unreadable"] == len(causes)
    for name, cause in causes.items():
        assert cause in listed[name] and listed[name] in done.stderr
    assert [entry["file_name"] for entry in results(tmp_path / "out")] == ["in/whole.jpg"]
    assert pictures(tmp_path / "out") == ["in/whole.jpg"]


def test_a_stop_keeps_what_is_done(mtrain, run, tmp_path):
    first = save(tmp_path / "in" / "0.png")
    for number in range(1, 500):
        os.link(first, first.with_stem(str(number)))
    out = tmp_path / "out"
    words = ["predict", "--weights", run / "best.safetensors", first.parent, "--out", out, *ONE]
    slow = ["--set", "eval.min_size=512", "--set", "data.max_size=512", "--cpus", 1]
    command = [str(word) for word in (mtrain.program, *words, *slow)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while not (out / "0.png").exists():
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(signal.SIGINT)
        assert b"of the 500 images" in process.stderr.read()
    assert process.returncode == 128 + signal.SIGINT and listing(out)["info"]["stopped"]
    done = [image["picture"] for image in listing(out)["images"]]
    assert sorted(done) == pictures(out) and len(results(out)) == len(done)


@pytest.mark.long
def test_results_keep_their_order_over_several_rounds(predict, tmp_path):
    seeds = [save(tmp_path / f"{seed}.png", noise(seed=seed)) for seed in range(7)]
    (tmp_path / "in").mkdir()
    for number in range(5000):
        os.link(seeds[number % 7], tmp_path / "in" / f"{number:04}.png")
    predict("in", *ONE, "--no-pictures", "--cpus", 3)
    found = results(tmp_path / "out")
    assert [entry["image_id"] for entry in found] == list(range(5000))
    assert all(entry["score"] == found[i % 7]["score"] for i, entry in enumerate(found))


def test_a_model_of_the_built_in_set_needs_no_images(mtrain, predict, tmp_path):
    runs.train(mtrain, tmp_path / "run", *TRAINING, "train.steps=1", cpus=1)
    weights = tmp_path / "run" / "last.safetensors"
    predict("--threshold", 0.05, weights=weights)
    assert pictures(tmp_path / "out") == [f"val-0000{number}.png" for number in range(1, 9)]
    path = tmp_path / "eval.json"
    mtrain(
        "eval", "--weights", weights, "--results", path, "--set", "data.builtin_val=8", "--cpus", 1
    )
    assert numbers(results(tmp_path / "out")) == json.loads(path.read_text()) != []

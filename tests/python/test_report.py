"""report.html: what it says against the run's other files, and how a browser shows it."""

import base64
import io
import json
import re
import signal
import time

import browser
import numpy as np
import pages
import pytest
import runs
from PIL import Image
from runs import train
from test_analysis import f1, hits, judge

NAMES = ['<b>"x"&', "</script></style><script>1", "&amp; 'two  spaces'", "猫 שלום %s%n"]
FOLDER = '<i>"run"&amp;'
LIGHT = ("train.batch=2", "train.micro_batch=1", "data.builtin_val=2", "train.precision=fp32")
EVALUATED = (*LIGHT, "train.steps=6", "eval.every=2", "roi.score_threshold=0", "roi.detections=6")


def page_of(out):
    return pages.read(out / "report.html")


def state_of(page):
    refreshes = any(m.attributes.get("http-equiv") == "refresh" for m in page.all("meta"))
    state = page.one("#state").text
    assert refreshes == (state == "Running")
    return state


def figures_of(page):
    return {
        d.one("dt").text: [v.text for v in d.all("dd")] for d in page.one("#figures").all("div")
    }


def plotted(page, title):
    """Each line's points, read off the chart through its own ticks."""
    (chart,) = [c for c in page.all(".chart") if c.all("svg")[0].attributes["aria-label"] == title]
    logarithmic = "log scale" in chart.one("figcaption").text

    def scale(axis, convert=float):
        ticks = [t for t in chart.all(f".{axis}") if t.text[-1].isdigit()]
        places = [float(t.attributes[axis].rstrip("%")) * 10 for t in ticks]
        return np.poly1d(np.polyfit(places, [convert(float(t.text)) for t in ticks], 1))

    x, y = scale("x"), scale("y", np.log10 if logarithmic else float)
    lines = []
    for line in chart.all("polyline")[::-1]:
        points = np.array([p.split(",") for p in line.attributes["points"].split()], float)
        heights = y(points[:, 1])
        lines.append((x(points[:, 0]), 10**heights if logarithmic else heights))
    return lines


def assert_plots(line, records, key):
    steps, values = ([record[k] for record in records] for k in ("step", key))
    np.testing.assert_allclose(line[0][[0, -1]], [steps[0], steps[-1]], atol=0.01 * steps[-1])
    np.testing.assert_allclose(np.interp(steps, *line), values, atol=0.02 * max(values) + 1e-9)


def train_to_match(mtrain, root, names, images=5):
    """A run whose validation objects are its own detections: some as they are, some of another
    class, some left out, with others added."""
    data, out = root / f"data {FOLDER}", root / FOLDER
    runs.write_photos(data, (("train", 4), ("val", images)))
    files = {split: data / split / "_annotations.coco.json" for split in ("train", "val")}
    for split, file in files.items():
        truth = json.loads(file.read_text())
        truth["categories"] = [{"id": i, "name": name} for i, name in enumerate(names, 1)]
        for image in truth["images"]:
            path = data / split / f'<u>"{image["id"]}"&.jpg'
            (data / split / image["file_name"]).unlink()
            ramp = np.linspace(0, 200, 64, dtype=np.uint8)
            planes = np.broadcast_arrays(ramp, ramp[:, None], np.uint8(image["id"] * 37 % 256))
            Image.fromarray(np.dstack(planes)).save(path)
            image["file_name"] = path.name
        file.write_text(json.dumps(truth))

    train(mtrain, out, *EVALUATED, "eval.every=never", flags=["--data", data])
    found = root / "results.json"
    weights = out / "last.safetensors"
    mtrain("eval", "--weights", weights, "--data", data, "--cpus", 1, "--results", found)
    results = json.loads(found.read_text())
    objects = [
        {**r, "category_id": (r["category_id"] - (i % 5 != 1)) % len(names) + 1}
        for i, r in enumerate(results)
        if i % 5 != 3
    ]
    objects += [
        {"image_id": i % (images - 1), "category_id": i + 1, "bbox": [i % 50, 2, 6, 5]}
        for i in range(len(names))
    ]
    truth["annotations"] = [{**o, "id": i, "iscrowd": 0} for i, o in enumerate(objects, 1)]
    files["val"].write_text(json.dumps(truth))
    run = train(mtrain, out, *EVALUATED, flags=["--data", data, "--overwrite", "--json"])
    return out, json.loads(run.stdout), truth, results


@pytest.fixture(scope="module")
def matched(mtrain, tmp_path_factory):
    return train_to_match(mtrain, tmp_path_factory.mktemp("report"), NAMES)


@pytest.fixture(scope="module")
def crowded(mtrain, tmp_path_factory):
    names = [f"{i} {'long_name_' * (i % 9)}of a class" for i in range(1199)] + ["é" * 2000]
    return train_to_match(mtrain, tmp_path_factory.mktemp("report"), names, images=30)


def test_figures_and_charts_are_those_of_the_metrics(matched):
    out, metrics, *_ = matched
    page, steps = page_of(out), runs.steps(out)
    evaluations = [line for line in runs.lines(out) if "ap" in line]
    assert state_of(page) == "Finished" and "step 6 of 6" in page.one("header").text
    figures = figures_of(page)
    for name, key in {"AP": "ap", "AP50": "ap50", "Best F1": "f1"}.items():
        assert figures[name][0] == f"{metrics[key]:.3f}" != "0.000"
        assert evaluations[-1][key] == metrics[key]
    assert figures["Best F1"][1] == f"threshold {metrics['threshold']:#.3g}"

    terms = {key: key for key in steps[0] if key.startswith("loss_")}
    assert len(terms) == 4
    for step in steps:
        step["speed"] = 2 / step["step_seconds"]
    titles = {"Loss": "loss", "Learning rate": "lr", "Images a second": "speed", **terms}
    for title, key in titles.items():
        assert_plots(*plotted(page, title), steps, key)
    for line, key in zip(plotted(page, "Average precision"), ("ap", "ap50", "ap75"), strict=True):
        assert_plots(line, evaluations, key)
    assert [row[0] for row in page.one("#devices").rows()] == ["cpu 0", "cpu 1"]
    config = "".join(block.text for block in page.one("#config").all("pre"))
    assert config == (out / "config.ini").read_text()


def test_classes_and_confusions(matched):
    out, metrics, truth, results = matched
    page, decisions = page_of(out), judge(truth, results, metrics["threshold"], 100)
    expected = []
    for c in sorted(metrics["classes"], key=lambda c: -c["ap"]):
        found, wrong, missed = hits(decisions, kind=c["id"])
        precision = f"{found / (found + wrong):.3f}" if found + wrong else "–"
        figures = [
            f"{c['ap']:.3f}",
            f"{c['ap50']:.3f}",
            precision,
            f"{found / (found + missed):.3f}",
        ]
        expected.append([c["name"], str(c["objects"]), *figures, ""])
    assert page.one(".classes").rows() == expected

    name = {None: "background", **dict(enumerate(NAMES, 1))}
    pairs, matrix = [(name[a], name[b]) for _, a, b in decisions], page.one(".matrix")
    columns = [th.text for th in matrix.one("thead").all("th")]
    assert sorted(columns) == sorted(name.values())
    assert matrix.rows() == [
        [a, *(str(pairs.count((a, b)) or "") for b in columns)] for a in columns
    ]
    mix_ups = {
        (a, b, str(pairs.count((a, b)))) for a, b in pairs if a != b and {a, b} <= set(NAMES)
    }
    assert mix_ups and set(map(tuple, page.one(".mix-ups").rows())) == mix_ups


def test_pictures_are_the_best_and_the_worst_with_their_boxes(matched):
    out, metrics, truth, results = matched
    page, decisions = page_of(out), judge(truth, results, metrics["threshold"], 100)
    ids, qualities = {image["file_name"]: image["id"] for image in truth["images"]}, []
    for figure in page.one("#worst").all("figure") + page.one("#best").all("figure")[::-1]:
        name, picture = figure.one("bdi").text, figure.one("img").attributes
        found, wrong, missed = hits(decisions, image=ids[name])
        qualities.append(f1(found, wrong, missed))
        kinds = [box.attributes["class"] for box in figure.all("rect")]
        counts = [kinds.count(kind) for kind in ("truth", "right", "wrong", "missed")]
        assert counts == [found, found, wrong, missed] and picture["alt"] == name

        kept = [r for r in results if r["score"] >= metrics["threshold"]]
        boxes = [b for b in truth["annotations"] + kept if b["image_id"] == ids[name]]
        for rect, box in zip(figure.all("rect"), boxes, strict=True):
            drawn = [float(rect.attributes[k][:-1]) * 0.64 for k in ("x", "y", "width", "height")]
            assert drawn == pytest.approx(box["bbox"], abs=0.05)
            assert rect.text.startswith(NAMES[box["category_id"] - 1])

        embedded = base64.b64decode(
            picture["src"].split("data:image/jpeg;base64,")[1], validate=True
        )
        original = Image.open(out.parent / f"data {FOLDER}" / "val" / name)
        assert np.abs(np.array(Image.open(io.BytesIO(embedded)), float) - original).mean() < 3
    assert len(qualities) == 5 and qualities == sorted(qualities) and len(set(qualities)) > 1


def test_names_stay_text_and_nothing_is_fetched(matched):
    out = matched[0]
    page = page_of(out)
    assert not [e.tag for e in page.descendants() if e.tag in ("b", "i", "u", "script")]
    assert page.all("title")[0].text == f"{FOLDER} · Finished" and page.one("h1").text == FOLDER
    assert str(out) in page.one("header").text
    assert str(out.parent / f"data {FOLDER}") in page.one("#data").text
    parts = [page.one("#classes").one(".legend"), *map(page.one, (".classes", ".matrix", "#data"))]
    for part in parts:
        assert set(NAMES) <= {name.text for name in part.all("bdi")}
    assert set(NAMES) <= {th.attributes["title"] for th in page.one(".matrix").all("th")}
    links = [
        e.attributes[k] for e in page.descendants() for k in ("src", "href") if k in e.attributes
    ]
    assert links and all(link.startswith("data:") for link in links)
    assert not re.search(r"url\(|@import", page.one("style").text)


def test_1200_classes_make_a_small_page(crowded):
    out, metrics, *_ = crowded
    page = page_of(out)
    rows = page.one(".classes").rows()
    aps = sorted((f"{c['ap']:.3f}" for c in metrics["classes"]), reverse=True)
    assert rows.pop(50)[0].startswith("1,100 more")
    assert [row[2] for row in rows] == aps[:50] + aps[-50:]
    assert "é" * 256 + "…" in [row[0] for row in rows]
    cells = [row[1:] for row in page.one(".matrix").rows()]
    objects = sum(int(cell.replace(",", "") or 0) for row in cells[:-1] for cell in row)
    assert len(cells) == 14 and objects == sum(c["objects"] for c in metrics["classes"])
    assert len(page.all("img")) == 12 and (out / "report.html").stat().st_size < 300_000


def wait_for_page(process, out, selector):
    deadline = time.monotonic() + 300
    while not (page := page_of(out)).all(selector):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)
    return page


def test_a_run_that_is_watched_stopped_and_resumed(mtrain, tmp_path):
    settings = (*LIGHT, "train.steps=1000000", "train.schedule=constant", "train.warmup=0")
    with runs.start(mtrain, tmp_path, *settings, "eval.every=3", cpus=1) as process:
        try:
            runs.wait_for_step(process, tmp_path, 1)
            assert state_of(page_of(tmp_path)) == "Running"
            assert state_of(wait_for_page(process, tmp_path, "#classes")) == "Running"
        finally:
            process.send_signal(signal.SIGINT)
            log = process.communicate(timeout=120)[1]
    page, done = page_of(tmp_path), len(runs.steps(tmp_path))
    assert state_of(page) == "Stopped" and page.one("#reason").text in log
    assert f"step {done:,} of 1,000,000" in page.one("header").text

    train(mtrain, tmp_path, *settings, f"train.steps={done + 2}", flags=["--resume"])
    page = page_of(tmp_path)
    assert state_of(page) == "Finished"
    assert f"resumed after step {done:,}" in page.one("#throughput").text
    lines = page.one("#training").all(".chart")[0].all("polyline")
    first, *_, last = [int(p.split(",")[0]) for p in lines[0].attributes["points"].split()]
    assert first <= 1000 / min(done, 128) and last > 990


def test_steps_that_are_not_finite(mtrain, tmp_path):
    wild = (*LIGHT, "train.lr=1000", "train.clip_norm=0", "train.optimizer=sgd", "train.warmup=0")
    log = train(
        mtrain, tmp_path, *wild, "train.steps=50", "train.skip_nonfinite=2", status=1
    ).stderr
    page = page_of(tmp_path)
    assert state_of(page) == "Failed" and f"error: {page.one('#reason').text}" in log
    assert page.one("#skipped").text.endswith(": 2.")
    assert not re.search(r"\b(nan|inf)\b", (tmp_path / "report.html").read_text())


def test_one_step_without_validation(mtrain, tmp_path):
    train(mtrain, tmp_path, *LIGHT, "train.steps=1")
    page = page_of(tmp_path)
    assert "eval.every is never" in page.text and not page.all("#classes")
    assert figures_of(page)["Loss"][0] == f"{runs.steps(tmp_path)[0]['loss']:#.3g}"
    assert all(chart.all("circle") for chart in page.all(".chart"))


def test_no_detections_and_an_early_end(mtrain, tmp_path):
    train(mtrain, tmp_path, *LIGHT, "roi.score_threshold=1", "eval.every=1", "eval.patience=1")
    page = page_of(tmp_path)
    assert state_of(page) == "Finished" and "eval.patience" in page.one("#reason").text
    assert figures_of(page)["Best F1"] == ["0.000", "threshold –"]
    assert page.all("#worst") and not page.all("#best")
    assert {box.attributes["class"] for box in page.one("#worst").all("rect")} == {"missed"}


def test_the_report_changes_nothing_and_may_be_off_or_fail(mtrain, tmp_path):
    usual, off, blocked = (tmp_path / name for name in ("usual", "off", "blocked"))
    (blocked / "report.html").mkdir(parents=True)
    train(mtrain, usual, *EVALUATED)
    train(mtrain, off, *EVALUATED, "report.html=false", "report.tensorboard=false")
    log = train(mtrain, blocked, *EVALUATED, flags=["--overwrite"]).stderr
    assert log.count("report.html: cannot write") == 1 and not any(blocked.glob("*.partial"))
    assert not any(off.glob("report*")) and not any(off.glob("events*"))
    for out in (off, blocked):
        assert runs.untimed(out) == runs.untimed(usual)
        assert all(runs.digest(out, name) == runs.digest(usual, name) for name in ("last", "best"))

    train(mtrain, usual, *LIGHT, "train.steps=1", "report.html=false", flags=["--overwrite"])
    assert not any(usual.glob("report*")) and any(usual.glob("events*"))


def test_a_report_in_the_folder_is_not_replaced_unasked(mtrain, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "report.html" in train(mtrain, tmp_path, status=2).stderr
    assert (tmp_path / "report.html").read_text() == "mine"


def test_the_leader_reports_for_all_ranks(mtrain, tmp_path):
    train(mtrain, tmp_path, *EVALUATED, cpus=1, flags=["--ranks", 2])
    page = page_of(tmp_path)
    assert [row[0] for row in page.one("#devices").rows()] == ["rank 0 cpu 0", "rank 1 cpu 0"]
    assert state_of(page) == "Finished" and len(list(tmp_path.glob("events*"))) == 1


# Chart text that is small, off the page or over other text.
ILLEGIBLE = """[...document.querySelectorAll('.plot')].flatMap(plot => {
    const texts = [...plot.querySelectorAll('text')];
    const boxes = texts.map(t => t.getBoundingClientRect());
    const meet = (a, b) =>
        a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return texts.filter((_, i) => boxes[i].height < 12 || boxes[i].left < 0 ||
        boxes[i].right > innerWidth || boxes.slice(0, i).some(box => meet(box, boxes[i])));
}).map(text => text.textContent)"""


@pytest.mark.long
@pytest.mark.skipif(not browser.PROGRAM, reason="Chromium is not installed")
def test_in_a_browser(matched, crowded, tmp_path):
    with browser.tab(tmp_path) as tab:
        for out in (crowded[0], matched[0]):
            for width, scheme in ((1400, "light"), (700, "light"), (360, "dark")):
                tab.open(out / "report.html", width, scheme)
                sizes = tab.evaluate("[innerWidth, document.documentElement.scrollWidth]")
                assert sizes == [width, width] and tab.evaluate(ILLEGIBLE) == []
                assert tab.evaluate("[...document.images].every(image => image.naturalWidth == 64)")
                urls = [e["request"]["url"] for e in tab.seen("Network.requestWillBeSent")]
                assert [url[:5] for url in urls if not url.startswith("data:")] == ["file:"]
                assert not tab.seen("Log.entryAdded")
                corner = Image.open(io.BytesIO(tab.screenshot())).convert("L").getpixel((0, 0))
                assert (corner > 128) == (scheme == "light")

        assert tab.evaluate("document.querySelectorAll('b, i, u, script').length") == 0
        assert tab.evaluate("document.title") == f"{FOLDER} · Finished"
        for part in ("#classes .legend", ".classes", ".matrix thead", ".matrix tbody", "#data"):
            shown = tab.evaluate(f"document.querySelector('{part}').innerText")
            assert all(name in shown for name in NAMES), part

"""WIDER FACE's AP against a statement of the official protocol, and its files."""

import json
import shutil

import numpy as np
import pytest
import runs
from PIL import Image
from scipy.io import savemat

LEVELS = ("easy", "medium", "hard")


def overlaps(faces, box):
    ends, end = faces[:, :2] + faces[:, 2:], box[:2] + box[2:4]
    sides = np.minimum(ends, end) - np.maximum(faces[:, :2], box[:2]) + 1
    shared = sides.clip(0).prod(axis=1)
    return shared / ((ends - faces[:, :2] + 1).prod(axis=1) + (end - box[:2] + 1).prod() - shared)


def official_ap(images):
    """`images` has each one's faces, the indices of those that count, and its detections."""
    every_score = np.concatenate([found[:, 4] for _, _, found in images])
    thresholds = 1 - np.arange(1, 1001) / 1000
    proposed, recalled = np.zeros(1000), np.zeros(1000)
    for faces, counted, found in images:
        taken, judged, running = set(), 0, [(0, 0)]
        found = found[np.argsort(-found[:, 4], kind="stable")]
        for row in found:
            ious = overlaps(faces.astype(float), row)
            face = ious.argmax() if len(faces) and ious.max() >= 0.5 else None
            judged += face is None or face in counted
            taken |= {face} & set(counted)
            running.append((judged, len(taken)))
        scores = (found[:, 4] - every_score.min()) / np.ptp(every_score)
        at_thresholds = np.array(running)[(scores[:, None] >= thresholds).sum(axis=0)]
        proposed += at_thresholds[:, 0]
        recalled += at_thresholds[:, 1]
    recall = recalled / sum(len(counted) for _, counted, _ in images)
    precision = np.maximum.accumulate((recalled / np.maximum(proposed, 1))[::-1])[::-1]
    return np.diff(recall, prepend=0) @ precision


def cells(items):
    column = np.empty((len(items), 1), object)
    for i, item in enumerate(items):
        column[i, 0] = item
    return column


class Wider:
    """A small set in the official layout, and a submission with near misses, repeats and ties."""

    def __init__(self, folder, seed=0):
        random = np.random.default_rng(seed)
        self.folder, self.submission = folder / "WIDER", folder / "submission"
        self.official = self.folder / "eval_tools" / "ground_truth"
        self.events = {f"{e}--Event": [f"{e}_Event_{i}" for i in range(3 + e)] for e in (0, 10, 2)}
        self.faces, self.invalid, self.found = {}, {}, {}
        labels = []
        for event, stems in self.events.items():
            pictures = self.folder / "WIDER_val" / "images" / event
            pictures.mkdir(parents=True)
            (self.submission / event).mkdir(parents=True)
            for i, stem in enumerate(stems):
                Image.new("RGB", (96, 80), (i * 9, 90, 0)).save(pictures / f"{stem}.jpg")
                count = 0 if i == 1 else random.integers(1, 25)
                faces = np.hstack(
                    [random.integers(0, 50, (count, 2)), random.integers(1, 30, (count, 2))]
                )
                invalid = random.random(count) < 0.15
                near = np.repeat(faces, random.integers(0, 3, count), axis=0)
                near = near + random.integers(-2, 3, near.shape) * random.choice(
                    [0, 0.5, 1], (len(near), 1)
                )
                boxes = np.vstack([near, random.uniform(2, 40, (5, 4))])[: 0 if i == 2 else None]
                found = np.column_stack([boxes, random.integers(-300, 700, len(boxes)) / 250])
                self.faces[stem], self.invalid[stem], self.found[stem] = faces, invalid, found
                rows = [
                    [*face, 0, 0, 0, int(bad), 0, 0]
                    for face, bad in zip(faces, invalid, strict=True)
                ]
                labels += [
                    f"{event}/{stem}.jpg",
                    count,
                    *(" ".join(map(str, r)) for r in rows or [[0] * 10]),
                ]
                lines = [stem, len(found), *(" ".join(map(str, row)) for row in found)]
                (self.submission / event / f"{stem}.txt").write_text("\n".join(map(str, lines)))
        (self.folder / "wider_face_split").mkdir()
        self.labels = self.folder / "wider_face_split" / "wider_face_val_bbx_gt.txt"
        self.labels.write_text("\n".join(map(str, labels)) + "\n")

    def counted(self, stem, level):
        least = {"easy": 20, "medium": 12, "hard": 4, "ap": 0}[level]
        return np.flatnonzero((self.faces[stem][:, 3] >= least) & ~self.invalid[stem])

    def write_official(self, first=1):
        def each(value):
            return cells([cells([value(stem) for stem in stems]) for stems in self.events.values()])

        self.official.mkdir(parents=True, exist_ok=True)
        for level in LEVELS:
            variables = {
                "event_list": cells(list(self.events)),
                "file_list": each(str),
                "face_bbx_list": each(lambda stem: self.faces[stem].astype(np.int32)),
                "invalid_label_list": each(lambda stem: np.uint8(self.invalid[stem])[:, None]),
                "gt_list": each(
                    lambda stem, at=level: self.counted(stem, at)[:, None] + float(first)
                ),
            }
            savemat(
                self.official / f"wider_{level}_val.mat", variables, do_compression=level != "hard"
            )

    def expected(self, level):
        return official_ap(
            [(f, self.counted(s, level), self.found[s]) for s, f in self.faces.items()]
        )

    def score(self, mtrain, *flags, truth=None, results=None, status=0):
        paths = ["--truth", truth or self.folder, "--results", results or self.submission]
        result = mtrain("score", *paths, "--metric", "wider", "--json", *flags, status=status)
        return result.stderr if status else json.loads(result.stdout)


@pytest.mark.parametrize("seed", range(3))
def test_ap_is_the_official_one(mtrain, tmp_path, seed):
    wider = Wider(tmp_path, seed)
    plain = wider.score(mtrain)
    assert plain["ap"] == plain["wider_ap"] == pytest.approx(wider.expected("ap"), abs=1e-12)
    assert plain["wider_easy"] == plain["wider_hard"] == -1

    wider.write_official()
    expected = {f"wider_{level}": wider.expected(level) for level in (*LEVELS, "ap")}
    assert len(set(expected.values())) == 4 and min(expected.values()) > 0.05
    for truth in (wider.folder, wider.labels, wider.official):
        found = wider.score(mtrain, truth=truth)
        assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-12)


def test_an_ignored_face_voids_its_detections_and_a_repeat_is_false(mtrain, tmp_path):
    labels = tmp_path / "wider_face_val_bbx_gt.txt"
    rows = ["0 0 9 9 0 0 0 1 0 0", "20 0 9 9 0 0 0 0 0 0", "40 0 9 9 0 0 0 0 0 0"]
    labels.write_text("\n".join(["e/a.jpg", "3", *rows]))
    (tmp_path / "found" / "e").mkdir(parents=True)
    found = [
        "0 0 9 9 5",
        "0 0 9 9 4",
        "20 0 9 4 3",
        "20 0 9 9 2",
        "40 0 9 9 1",
    ]  # IoU 0.5 is enough
    (tmp_path / "found" / "e" / "a.txt").write_text("\r\n".join(["e/a.jpg", "5", *found]))
    flags = ["--truth", labels, "--results", tmp_path / "found", "--metric", "wider"]
    assert json.loads(mtrain("score", *flags, "--json").stdout)["ap"] == pytest.approx(5 / 6)
    assert "  0.833      -      -      -" in mtrain("score", *flags).stdout


def test_bad_files_are_named(mtrain, tmp_path):
    wider = Wider(tmp_path)
    file = wider.submission / "0--Event" / "0_Event_0.txt"
    for text, cause in [
        ("a\n2\n1 1 5 5 0.5\n", ":3: the count of faces is 2, but the rows are 1"),
        ("a\n1\n1 1 5 5\n", ":3: the row has 4 of"),
        ("a\n1\n1 1 5 5 nan\n", ':3: "nan" is not a number'),
        ("a\n", "expected the image's name, then the number"),
    ]:
        file.write_text(text)
        message = wider.score(mtrain, status=2)
        assert str(file) in message and cause in message
    file.write_text("a\n0\n")
    stray = file.rename(file.with_name("other.txt"))
    assert "other.txt: split val has no image" in wider.score(mtrain, status=2)
    stray.unlink()
    wider.write_official(first=0)
    message = wider.score(mtrain, status=2)
    assert "wider_easy_val.mat" in message and "gt_list names face 0" in message


def test_validation_eval_and_a_submission_agree(mtrain, tmp_path):
    wider = Wider(tmp_path)
    settings = ["model.width=8", "ssh.channels=16", "model.weights=none", "data.min_size=64"]
    settings += ["train.steps=1", "train.batch=1", "data.train_split=val", "eval.metric=wider_hard"]
    settings += ["data.val_split=val", "data.val_fraction=0", "roi.detections=100"]
    flags = [*runs.arguments(tmp_path / "run", settings, "ssh_wider.ini"), "--data", wider.folder]
    assert "eval.wider_truth" in mtrain(*flags, "--cpus", 1, status=2).stderr
    wider.write_official()
    mtrain(*flags, "--cpus", 1, "--overwrite")

    source = ["--weights", tmp_path / "run" / "last.safetensors", "--data", wider.folder]
    files = ["--submission", tmp_path / "written", "--results", tmp_path / "found.json"]
    measured = json.loads(mtrain("eval", *source, *files, "--json").stdout)
    for event, stems in wider.events.items():
        for stem in stems:
            name, count, *rows = (
                (tmp_path / "written" / event / f"{stem}.txt").read_text().splitlines()
            )
            assert (name, int(count)) == (stem, len(rows))
            wider.found[stem] = np.array([row.split() for row in rows], float).reshape(-1, 5)
    scored = [wider.score(mtrain, results=tmp_path / name) for name in ("written", "found.json")]
    for level in (*LEVELS, "ap"):
        assert wider.expected(level) > 0
        for result in (measured, runs.lines(tmp_path / "run")[-1], *scored):
            assert result[f"wider_{level}"] == pytest.approx(wider.expected(level), abs=1e-9)

    # The test split has the same pictures here, and no labels.
    shutil.copytree(wider.folder / "WIDER_val", wider.folder / "WIDER_test")
    names = [f"{event}/{stem}.jpg" for event, stems in wider.events.items() for stem in stems]
    wider.labels.with_name("wider_face_test_filelist.txt").write_text("\n".join(names))
    mtrain("eval", *source, "--split", "test", "--submission", tmp_path / "test")
    assert wider.score(mtrain, results=tmp_path / "test") == scored[0]

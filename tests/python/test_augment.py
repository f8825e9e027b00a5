"""Letterbox, mosaic, affine and HSV against OpenCV, which draws the canvas that mtrain skips."""

import json
import re

import cv2
import numpy as np
import pytest
import runs
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from torchvision.ops import roi_align

SIDE = 96
SIZES = [(96, 72), (61, 96), (96, 96), (96, 33), (48, 37), (150, 200), (131, 97)]
LETTERBOX = ["data.letterbox=true", f"data.min_size={SIDE}"]
STRETCHED = ["data.min_size=72", "data.max_size=120"]
MOSAIC = ["augment.mosaic=1", "augment.scale=0.5", "augment.shift=0.1"]
TURNED = ["augment.rotate=180", "augment.shear=15", "augment.scale=0.3", "augment.shift=0.2"]
HSV = ["augment.hue=0.4", "augment.saturation=0.7", "augment.value=0.4"]


def waves(random, width, height):
    """Changes by up to 16 levels a pixel at SIDE, so that half a pixel's shift shows."""
    y, x = np.mgrid[:height, :width] * SIDE / max(width, height)
    phases = [random.uniform(0, 6) + 0.13 * (np.cos(a) * x + np.sin(a) * y) for a in (0.3, 1.4, 2)]
    return np.round(127.5 + 127 * np.sin(np.stack(phases, 2))).astype(np.uint8)


class Pictures:
    """A COCO data set with an ellipse in each box. An object's class is its image."""

    def __init__(self, run, folder):
        self.run, self.folder = run, folder
        random = np.random.default_rng(0)
        self.pixels = [waves(random, *size) for size in SIZES]
        self.objects = [[] for _ in SIZES]
        coco = {"images": [], "annotations": [], "categories": []}
        for i, (width, height) in enumerate(SIZES):
            Image.fromarray(self.pixels[i]).save(folder / f"{i}.png")
            coco["images"].append(dict(id=i, file_name=f"{i}.png", width=width, height=height))
            coco["categories"].append(dict(id=i + 1, name=f"class{i}"))
            for _ in range(i % 4 + 2):
                w, h = (int(random.integers(3, side * 0.7)) for side in (width, height))
                x, y = int(random.integers(width - w + 1)), int(random.integers(height - h + 1))
                mask = np.zeros((height, width), np.uint8)
                cv2.ellipse(mask, (x + w // 3, y + h // 2), (w // 2, h // 3), 30, 0, 360, 1, -1)
                rle = coco_mask.encode(np.asfortranarray(mask))
                rle["counts"] = rle["counts"].decode()
                self.objects[i].append(([x, y, x + w, y + h], mask))
                entry = dict(image_id=i, category_id=i + 1, bbox=[x, y, w, h], segmentation=rle)
                coco["annotations"].append(dict(id=len(coco["annotations"]) + 1, **entry))
        self.path = folder / "annotations.json"
        self.path.write_text(json.dumps(coco))

    def samples(self, batches, *settings):
        out = self.folder / "pixels"
        usual = [f"data.path={self.path}", "data.val_fraction=0", "data.flip_vertical=0.5"]
        result = self.run(out, batches, *usual, *settings)
        self.notes, values = result.stderr, np.fromfile(out, np.uint16)
        found = [json.loads(line) for line in result.stdout.splitlines()]
        for sample in found:
            padded, values = np.split(values, [np.prod(sample["padded"]) * 3])
            height, width = sample["frame"]
            sample["pixels"] = padded.reshape(*sample["padded"], 3)[:height, :width] / 256
        return found


@pytest.fixture(scope="module")
def pictures(tool, tmp_path_factory):
    return Pictures(tool("sample_tool"), tmp_path_factory.mktemp("pictures"))


def translation(x, y):
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


class Statement:
    """A sample as Ultralytics makes it from the same draws, but with pixel centres at 0.5."""

    def __init__(self, pictures, draws, letterbox, moved):
        self.pictures, self.draws, self.letterbox, self.moved = pictures, draws, letterbox, moved
        w, h = self.size_of(draws["image"])
        self.frame = width, height = (draws["side"],) * 2 if letterbox else (w, h)
        self.canvas, self.tiles = (
            self.frame,
            [(draws["image"], (width - w) // 2, (height - h) // 2)],
        )
        if draws["mosaic"]:
            self.canvas, self.tiles = (2 * width, 2 * height), []
            x, y = (np.array(draws["joint"]) * self.frame).astype(int)
            for k, image in enumerate([draws["image"], *draws["partners"]]):
                w, h = self.size_of(image)
                corners = [(x - w, y - h), (x, y - h), (x - w, y), (x, y)]
                self.tiles.append((image, *corners[(draws["corner"] + k) % 4]))

        turn, shear = np.eye(3), np.eye(3)
        turn[:2] = cv2.getRotationMatrix2D((0, 0), np.degrees(draws["angle"]), draws["zoom"])
        shear[0, 1], shear[1, 0] = np.tan(draws["shear"])
        shift = translation(*(np.add(draws["shift"], 0.5) * self.frame))
        flips = np.array(draws["flips"])
        mirrored = self.frame if moved else 2 * np.array(self.tiles[0][1:]) + (w, h)
        mirror = translation(*(flips * mirrored)) @ np.diag([*(1 - 2 * flips), 1])
        self.matrix = mirror @ shift @ shear @ turn @ translation(*np.divide(self.canvas, -2))

    def size_of(self, image):
        size, side = SIZES[image], self.draws["side"]
        if self.letterbox:
            return tuple(round(length * (side / max(size))) for length in size)
        return tuple(int(length * min(side / min(size), 120 / max(size))) for length in size)

    def warp(self, picture, matrix, outside, flags=cv2.INTER_LINEAR):
        by_index = translation(-0.5, -0.5) @ matrix @ translation(0.5, 0.5)
        return cv2.warpAffine(
            picture, by_index[:2], self.frame, flags=flags, borderValue=(outside,) * 3
        )

    def pixels(self):
        """And where they are clear of the seams, across which only OpenCV blends."""
        width, height = self.canvas
        canvas = np.full((height + 2 * SIDE * 2, width + 2 * SIDE * 2, 3), 114, np.float32)
        owners = np.zeros(canvas.shape[:2], np.float32)
        for k, (image, x, y) in enumerate(self.tiles):
            w, h = self.size_of(image)
            place = np.s_[2 * SIDE + y : 2 * SIDE + y + h, 2 * SIDE + x : 2 * SIDE + x + w]
            canvas[place] = cv2.resize(np.float32(self.pictures.pixels[image]), (w, h))
            owners[place] = k + 1
        inner = np.s_[2 * SIDE : -2 * SIDE, 2 * SIDE : -2 * SIDE]
        owners, near = self.warp(owners[inner].copy(), self.matrix, 0), np.ones((3, 3))
        clear = cv2.dilate(owners, near) - cv2.erode(owners, near) < 1e-3
        return self.warp(canvas[inner].copy(), self.matrix, 114), clear

    def objects(self):
        """Of each that is in view: rank in its image, label, box, mask and whether it is kept."""
        for image, x, y in self.tiles:
            placing = translation(x, y) @ np.diag(
                [*np.divide(self.size_of(image), SIZES[image]), 1]
            )
            for rank, (box, mask) in enumerate(self.pictures.objects[image]):
                ends = np.c_[np.reshape(box, (2, 2)), [1, 1]] @ placing[:2].T
                (x1, y1), (x2, y2) = ends.clip(0, self.canvas)
                corners = np.array([[x1, y1, 1], [x2, y1, 1], [x1, y2, 1], [x2, y2, 1]])
                corners = (corners @ self.matrix[:2].T).clip(0, self.frame)
                w, h = np.ptp(corners, 0)
                before = (x2 - x1) * (y2 - y1) * self.draws["zoom"] ** 2
                if before == 0 or w * h == 0:
                    continue
                kept = min(w, h) > 2 and w * h / before > 0.1 and max(w / h, h / w) < 100
                bitmap = self.nearest(mask, self.matrix @ placing)
                bitmap *= self.nearest(np.ones(self.canvas[::-1]), self.matrix)
                box = [*corners.min(0), *corners.max(0)]
                yield rank, image + 1, box, bitmap, kept or not self.moved

    def nearest(self, bitmap, matrix):
        """A hair past each centre, so that those that fall on a border go to the later pixel."""
        y, x = np.mgrid[: self.frame[1], : self.frame[0]] + 0.5
        at = np.stack([x, y, np.ones_like(x)], 2) @ np.linalg.inv(matrix)[:2].T
        column, row = np.floor(at + 1e-9).astype(int).transpose(2, 0, 1)
        height, width = bitmap.shape
        inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        return np.float32(inside * bitmap[row.clip(0, height - 1), column.clip(0, width - 1)])


@pytest.mark.parametrize(
    "settings",
    [
        LETTERBOX,
        LETTERBOX + TURNED,
        pytest.param(LETTERBOX + MOSAIC, marks=pytest.mark.long),
        LETTERBOX + MOSAIC + TURNED + ["augment.multi_scale=0.4", "train.batch=2"],
        LETTERBOX + MOSAIC + ["data.resize=antialias"],
        pytest.param(STRETCHED + TURNED, marks=pytest.mark.long),
        STRETCHED + MOSAIC + ["augment.mosaic=0.6", "train.micro_batch=2"],
    ],
    ids=["letterbox", "affine", "mosaic", "all", "antialias", "no bars", "no bars, mosaic"],
)
def test_pixels_boxes_masks_and_proposals(pictures, settings):
    moved, objects, dropped, target_errors = settings != LETTERBOX, 0, 0, []
    for sample in pictures.samples(14, *settings):
        statement = Statement(pictures, sample, LETTERBOX[0] in settings, moved)
        pixels, clear = statement.pixels()
        errors = np.abs(pixels - sample["pixels"])[clear]
        # OpenCV resamples twice, at positions rounded to 1/32. Half a pixel would average 2.5.
        assert clear.mean() > 0.7 and errors.mean() < 0.5 and errors.max() < 6

        seen = list(statement.objects())
        kept = [each for each in seen if each[4]]
        objects, dropped = objects + len(kept), dropped + len(seen) - len(kept)
        assert sample["labels"] == [each[1] for each in kept]
        np.testing.assert_allclose(sample["boxes"], [each[2] for each in kept], atol=1e-3)
        in_turns = sorted(seen, key=lambda each: each[0])
        np.testing.assert_allclose(sample["proposals"], [each[2] for each in in_turns], atol=1e-3)
        targets = np.reshape(sample["targets"], (-1, 7, 7))
        for box, each, target in zip(sample["boxes"], kept, targets, strict=True):
            expected = roi_align(torch.tensor(each[3])[None, None], [torch.Tensor([box])], 7)
            target_errors.append(np.abs(expected.numpy() - target).max())
    assert objects > 30 and (dropped > 0 or MOSAIC[0] not in settings)
    # A centre that falls on the border of two pixels may go to either.
    assert np.mean(np.array(target_errors) < 1e-4) > 0.85 and np.mean(target_errors) < 0.02


def test_a_mosaic_that_is_not_moved_has_opencvs_very_pixels(pictures):
    """Seams included."""
    for sample in pictures.samples(20, *LETTERBOX, "augment.mosaic=1"):
        errors = np.abs(Statement(pictures, sample, True, True).pixels()[0] - sample["pixels"])
        assert errors.max() < 0.01


def test_hsv(pictures):
    settings = LETTERBOX + MOSAIC
    for plain, sample in zip(
        pictures.samples(12, *settings), pictures.samples(12, *settings, *HSV), strict=True
    ):
        hsv = cv2.cvtColor(np.float32(plain["pixels"] / 255), cv2.COLOR_RGB2HSV) * sample["gains"]
        hsv = np.dstack([hsv[..., 0] % 360, hsv[..., 1:].clip(0, 1)])
        expected = cv2.cvtColor(np.float32(hsv), cv2.COLOR_HSV2RGB) * 255
        assert np.abs(expected - sample["pixels"]).max() < 0.02
        assert sample["boxes"] == plain["boxes"] and sample["gains"] != plain["gains"]


def test_draws_fill_their_ranges_independently(pictures):
    small = ["data.letterbox=true", "data.min_size=32", "augment.mosaic=0.3"]
    samples = pictures.samples(1000, *small, *TURNED, *HSV)
    ranges = dict(joint=(1, 0.5), zoom=(1, 0.3), angle=(0, np.pi), shear=(0, np.pi / 12))
    ranges |= dict(shift=(0, 0.2), gains=(1, np.array([0.4, 0.7, 0.4])))
    draws = np.column_stack(
        [(np.array([s[key] for s in samples]) - at) / reach for key, (at, reach) in ranges.items()]
    )
    # Kolmogorov-Smirnov at 0.1%, and four standard errors.
    assert np.abs(np.sort(draws, 0) - np.linspace(-1, 1, 1000)[:, None]).max() / 2 < 0.062
    assert np.abs(np.corrcoef(draws.T) - np.eye(11)).max() < 0.127
    assert abs(np.mean([s["mosaic"] for s in samples]) - 0.3) < 0.058
    assert np.abs(np.bincount([s["corner"] for s in samples]) - 250).max() < 55


def test_a_step_has_one_size_and_room_for_four_images(pictures):
    settings = [*LETTERBOX, "augment.multi_scale=0.7", "train.batch=4", "train.micro_batch=2"]
    samples = pictures.samples(60, *settings, "augment.mosaic=0.5")
    sides = np.array([sample["padded"] for sample in samples]).reshape(-1, 8)
    assert (sides == sides[:, :1]).all() and set(sides.flat) == {32, 64, 96, 128, 160}
    assert {sample["capacity"] for sample in samples} == {4 * 5}


def same(a, b):
    return all(np.array_equal(x[key], y[key]) for x, y in zip(a, b, strict=True) for key in x)


def test_threads_and_caches_change_nothing(pictures):
    settings = [*LETTERBOX, *MOSAIC, *HSV, "train.micro_batch=4"]
    expected = pictures.samples(6, *settings)
    for kind, megabytes, held in (("files", 1, "7"), ("pixels", 1, "7"), ("pixels", 0.05, "[1-3]")):
        cache = [f"data.cache={kind}", f"data.cache_mb={megabytes}", "data.loaders=3"]
        assert same(pictures.samples(6, *settings, *cache), expected)
        assert re.search(rf"{held} of 7 images.* [1-9]\d*% of", pictures.notes)


def test_scaled_jpegs_stay_in_place(tool, tmp_path):
    pictures = Pictures(tool("sample_tool"), tmp_path)
    for i, pixels in enumerate(pictures.pixels):
        Image.fromarray(pixels).save(tmp_path / f"{i}.png", "JPEG", quality=98, subsampling=0)
    settings = ["data.letterbox=true", "data.min_size=32", "augment.rotate=30"]
    whole = pictures.samples(14, *settings)
    scaled = pictures.samples(14, *settings, "data.scaled_jpeg=true")
    errors = [np.abs(a["pixels"] - b["pixels"]).mean() for a, b in zip(whole, scaled, strict=True)]
    # A quarter of a pixel would average 4.
    assert 0 < max(errors) < 2

    settings += ["data.scaled_jpeg=true", "augment.multi_scale=0.9", "train.batch=1"]
    cache = ["data.cache=pixels", "data.cache_mb=1"]
    assert same(pictures.samples(28, *settings, *cache), pictures.samples(28, *settings))


def damage(path):
    """In a way that only decoding finds."""
    data = bytearray(path.read_bytes())
    data[100:200] = bytes(100)
    path.write_bytes(data)


def test_an_unreadable_partner_gives_way_to_the_samples_own_image(tool, tmp_path):
    pictures, lost = Pictures(tool("sample_tool"), tmp_path), [1, 2]
    for image in lost:
        damage(tmp_path / f"{image}.png")
    samples = pictures.samples(28, *LETTERBOX, "augment.mosaic=1")
    assert {image for sample in samples for image in sample["unreadable"]} == set(lost)
    for sample in samples:
        met, own = sample["unreadable"], sample["image"]
        assert len(met) == len(set(met)) and own not in met
        sample["partners"] = [own if image in met else image for image in sample["partners"]]
        statement = Statement(pictures, sample, True, True)
        assert np.abs(statement.pixels()[0] - sample["pixels"]).max() < 0.01
        assert sample["labels"] == [each[1] for each in statement.objects() if each[4]]


SHORT = ["train.steps=4", "train.batch=3", "train.micro_batch=1", "eval.every=never"]
SHORT += ["data.val_fraction=0", "data.letterbox=true", "data.min_size=64", *MOSAIC]


def test_unreadable_partners_count_towards_the_limit(mtrain, tool, tmp_path):
    pictures = Pictures(tool("sample_tool"), tmp_path)
    first = pictures.samples(1, *SHORT, "augment.scale=0")[0]
    lost = next(image for image in first["partners"] if image != first["image"])
    damage(tmp_path / f"{lost}.png")
    settings = [*SHORT, "augment.scale=0", "train.steps=1", "train.batch=1"]
    settings += [f"data.path={pictures.path}"]
    assert f"{lost}.png" in runs.train(mtrain, tmp_path / "a", *settings, cpus=1, status=2).stderr
    passed = runs.train(mtrain, tmp_path / "b", *settings, "data.skip_unreadable=1", cpus=1)
    assert f"{lost}.png" in passed.stderr


def test_same_bytes_on_any_workers_and_after_a_resume(mtrain, pictures, tmp_path):
    settings = [*SHORT, *TURNED, *HSV, "augment.multi_scale=0.5", f"data.path={pictures.path}"]
    settings += ["model.type=mask_rcnn", "mask.channels=8", "mask.layers=1", "mask.pool_size=4"]
    settings += ["train.schedule=constant", "train.warmup=0"]
    runs.train(mtrain, tmp_path / "whole", *settings, "data.loaders=0", cpus=1)
    runs.train(mtrain, tmp_path / "parts", *settings, "train.steps=2", cpus=3)
    runs.train(mtrain, tmp_path / "parts", *settings, cpus=2, flags=["--resume"])
    assert runs.digest(tmp_path / "whole") == runs.digest(tmp_path / "parts")

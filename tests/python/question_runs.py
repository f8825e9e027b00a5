"""A small VQA data set with stored features, and training runs on it."""

import numpy as np
import question_files
import runs

TINY = runs.TINY.with_name("tiny_vqa.ini")
ANIMALS = ["cat", "<dog>", "émeu"]
LONG_QUESTION = "Could you please tell me what kind of animal this picture shows?"


def train(mtrain, out, *settings, flags=("--cpus", 1), **options):
    return mtrain(*runs.arguments(out, settings, TINY), *flags, **options)


def ask_about(image, animals):
    """The first answer can be read from the features; the second is of seven people in ten."""
    wording = LONG_QUESTION if image % 5 == 0 else "What animal is this?"
    yield question_files.question(image * 10, wording, [animals[image % len(animals)]] * 10)
    types = {"question_type": "is it", "answer_type": "yes/no"}
    yield question_files.question(image * 10 + 1, "Is it cute?", ["yes"] * 7 + ["no"] * 3, **types)


def write_features(folder, images, channels=5, seed=0):
    """A 2x3 grid for each image, in whose first channels its animal stands out."""
    folder.mkdir()
    random = np.random.default_rng(seed)
    for image in images:
        grid = random.normal(0, 0.1, (channels, 2, 3)).astype(np.float32)
        grid[image % len(ANIMALS)] += 2
        np.savez_compressed(folder / f"COCO_any2014_{image:012}.npz", x=grid)
    return folder


SPLITS = {"train2014": range(101, 119), "val2014": range(20, 27), "test2015": range(500, 505)}
IMAGES = [image for images in SPLITS.values() for image in images]


def write_set(folder, animals=ANIMALS):
    """Gives the flags that name it."""
    for split, images in SPLITS.items():
        records = [record for image in images for record in ask_about(image, animals)]
        if split == "train2014":  # only a main answer gets into the vocabulary
            records.append(question_files.question(images[0] * 10 + 2, "Is it dead?", ["no"] * 10))
        question_files.write_split(folder / "questions", split, records, "test" not in split)
    features = write_features(folder / "features", IMAGES)
    return ["--data", folder / "questions", "--features", features]

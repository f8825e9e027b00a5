"""Makes a question about each of some images, and their features as a compressed .npz each.

usage: generate_features.py FOLDER IMAGES
"""

import io
import json
import sys
from pathlib import Path

import numpy as np

SHAPE = (2048, 14, 14)
ZEROS = 0.75  # a ReLU leaves most of a ResNet's last map at zero
DISTINCT = 16  # compressing thousands would take minutes; every file is still one of its own


def archive(random: np.random.Generator) -> bytes:
    values = random.exponential(2, SHAPE) * (random.random(SHAPE) > ZEROS)
    file = io.BytesIO()
    np.savez_compressed(file, x=values.astype(np.float32))
    return file.getvalue()


def main() -> None:
    folder, images = Path(sys.argv[1]), range(1, int(sys.argv[2]) + 1)
    random = np.random.default_rng(0)
    archives = [archive(random) for _ in range(DISTINCT)]
    (folder / "npz").mkdir(parents=True)
    for image in images:
        name = f"COCO_train2014_{image:012}.npz"
        (folder / "npz" / name).write_bytes(archives[image % DISTINCT])

    questions, annotations = [], []
    for image in images:
        ids, answer = {"question_id": image, "image_id": image}, str(image % DISTINCT)
        questions.append(ids | {"question": "How many things are there?"})
        people = [{"answer": answer, "answer_id": person + 1} for person in range(10)]
        kinds = {"question_type": "how many", "answer_type": "number"}
        annotations.append(ids | kinds | {"multiple_choice_answer": answer, "answers": people})
    (folder / "vqa").mkdir()
    for name, content in (
        ("v2_OpenEnded_mscoco_train2014_questions.json", {"questions": questions}),
        ("v2_mscoco_train2014_annotations.json", {"annotations": annotations}),
    ):
        (folder / "vqa" / name).write_text(json.dumps(content))


if __name__ == "__main__":
    main()

"""Loads an annotation file of COCO's size with mtrain and with pycocotools, and compares them.

Needs a build with the tests on. The file is generated from a seed and kept for the next run.
Exits with 1 if mtrain takes more than a third of the time or a tenth of the memory.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

ROOT = Path(__file__).resolve().parents[1]
IMAGES, OBJECTS, CLASSES = 118_000, 860_000, 80
TIME_LIMIT, MEMORY_LIMIT = 1 / 3, 1 / 10

PYCOCOTOOLS = """
import json, os, sys, time
from pycocotools.coco import COCO
start = time.monotonic()
coco = COCO(sys.argv[1])
seconds = time.monotonic() - start
print(json.dumps({"images": len(coco.imgs), "objects": len(coco.anns), "seconds": seconds}))
sys.stdout.flush()
os._exit(0)
"""


def images(ids: list[int]) -> Iterator[str]:
    for image_id in ids:
        name = f"{image_id:012}.jpg"
        yield (
            f'{{"license": 3,"file_name": "{name}",'
            f'"coco_url": "http://images.example.org/train2017/{name}",'
            '"height": 480,"width": 640,"date_captured": "2013-11-14 11:18:45",'
            f'"flickr_url": "http://photos.example.org/9/{image_id}_4469effdff_z.jpg",'
            f'"id": {image_id}}}'
        )


def annotations(rng: random.Random, image_ids: list[int], count: int) -> Iterator[str]:
    """As in COCO: not in image order, with polygons of very different lengths."""
    coordinates = [str(hundredths / 100) for hundredths in range(48_000)]
    for annotation_id in rng.sample(range(1, 3 * count), count):
        points = 4 + int(rng.expovariate(1 / 21.5))
        polygon = ",".join(rng.choices(coordinates, k=2 * points))
        box = ",".join(rng.choices(coordinates, k=4))
        yield (
            f'{{"segmentation": [[{polygon}]],"area": {rng.uniform(4, 90_000)},"iscrowd": 0,'
            f'"image_id": {rng.choice(image_ids)},"bbox": [{box}],'
            f'"category_id": {rng.randint(1, CLASSES)},"id": {annotation_id}}}'
        )


def write_list(file: TextIO, opening: str, items: Iterable[str]) -> None:
    file.write(opening)
    for index, item in enumerate(items):
        file.write("," + item if index else item)
    file.write("]")


def generate(path: Path, scale: float, seed: int) -> None:
    rng = random.Random(seed)
    image_ids = rng.sample(range(1, int(5 * IMAGES * scale)), int(IMAGES * scale))
    categories = (f'{{"id": {i},"name": "class {i}"}}' for i in range(1, CLASSES + 1))
    partial = path.with_suffix(f".{os.getpid()}.partial")
    with partial.open("w") as file:
        write_list(file, '{"info": {},"images": [', images(image_ids))
        write_list(file, ',"annotations": [', annotations(rng, image_ids, int(OBJECTS * scale)))
        write_list(file, ',"categories": [', categories)
        file.write("}")
    partial.replace(path)


@dataclass
class Load:
    counts: tuple[int, int]
    seconds: float
    peak_bytes: int
    store_bytes: int


def load(command: list[str]) -> Load:
    """Runs one reader in a process of its own, which reports on its last line."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    report = json.loads(output.splitlines()[-1])
    counts = report["images"], report["objects"]
    return Load(counts, report["seconds"], usage.ru_maxrss * 1024, report.get("bytes", 0))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=os.getenv("MTRAIN_BUILD", ROOT / "build"))
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "mtrain-bench")
    parser.add_argument("--scale", type=float, default=1.0, help="fraction of COCO's size")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest of each counts")
    args = parser.parse_args()

    tool = args.build / "tools" / "read_dataset"
    if not tool.exists():
        parser.error(f"{tool} is missing: build with -DMTRAIN_TESTS=ON")
    path = args.cache / f"instances_{args.scale:g}_{args.seed}.json"
    if not path.exists():
        print(f"generating {path}", file=sys.stderr)
        args.cache.mkdir(parents=True, exist_ok=True)
        generate(path, args.scale, args.seed)

    commands = [str(tool), "measure", str(path)], [sys.executable, "-c", PYCOCOTOOLS, str(path)]
    rounds = [[load(command) for command in commands] for _ in range(args.repeats)]
    ours, theirs = (min(runs, key=lambda run: run.seconds) for runs in zip(*rounds, strict=True))
    if ours.counts != theirs.counts:
        sys.exit(f"the readers disagree: {ours.counts} and {theirs.counts}")

    time, memory = ours.seconds / theirs.seconds, ours.peak_bytes / theirs.peak_bytes
    print(
        f"{path.stat().st_size / 1e6:.0f} MB, {ours.counts[0]:,} images, {ours.counts[1]:,} "
        f"polygons; the store takes {ours.store_bytes / 1e6:.0f} MB\n"
    )
    print(f"{'':12}{'seconds':>10}{'peak MB':>10}")
    for name, run in ("mtrain", ours), ("pycocotools", theirs):
        print(f"{name:12}{run.seconds:10.2f}{run.peak_bytes / 1e6:10.0f}")
    print(f"{'ratio':12}{time:10.3f}{memory:10.3f}")
    print(f"{'limit':12}{TIME_LIMIT:10.3f}{MEMORY_LIMIT:10.3f}")
    return int(time > TIME_LIMIT or memory > MEMORY_LIMIT)


if __name__ == "__main__":
    sys.exit(main())

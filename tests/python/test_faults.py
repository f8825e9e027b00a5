"""Fails each allocation, thread start, file write and device call site in turn.

A run must then end with a message, or get over the fault and give the usual result. Leaks show in
the AddressSanitizer build; the stand-in GPUs check for their own in any. The quick run takes a
seeded sample of the sites.
"""

import bisect
import json
import os
import random
import re
import shutil
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import question_runs
import runs
import standin
from conftest import BUILD
from PIL import Image

PROGRAM = BUILD / "tools" / "mtrain-faulty"
SETTINGS = {
    **standin.TINY,
    "data.min_size": 32,
    "data.max_size": 32,
    "train.batch": 2,
    "eval.every": 2,
    "checkpoint.every": 1,
    "checkpoint.keep": 9,
    "data.cache_mb": 1,
    "model.norm": "batch",
}
TRAIN = ["--cfg", "demo.ini", "--out", "run", "--data", "../coco", *standin.set_flags(SETTINGS)]
TRAINED = ["--weights", "../trained/run/last.safetensors", "--data", "../coco"]
JOINED = ["--data", "../yolo", "--data", "../voc/boxes.csv", "--set", "data.min_size=32"]
PREDICT = ["--out", "pictures", "--threshold", "0.1", "--cpus", "2"]
LAST = ["--weights", "run/last.safetensors"]
MASKS = standin.set_flags({"model.type": "mask_rcnn", "mask.channels": 8, "mask.layers": 1})
FAST = ["--set", "model.type=fast_rcnn"]
STAGED = runs.TINY.with_name("tiny_4stage.ini")
YOLO = standin.set_flags({"model.width": 8, "data.sampler": "image_weights", "eval.every": 1})
SSH = standin.set_flags(
    {"model.type": "ssh", "model.neck": "none", "ssh.channels": 16, "eval.pyramid": "32,64"}
)
ASKED = ["--data", "../vqa/questions", "--features", "../vqa/features"]
ANSWERING = ["--cfg", question_runs.TINY, "--out", "run", "--set", "train.steps=3"]
QUESTION = ["--question", "Is it cute?", "--out", "replies", "--cpus", "2"]
EXTRACT = ["--out", "made.features", "--set", "extract.size=32"]
ONE_BIT = ["--set", "ranks.wire=1bit"]
RELEASING = "Free|Destroy|gpu_release|gpu_destroy|gpu_close|enter_quietly|disconnect"

# Each has a command, and the scenario whose folder it starts from.
SCENARIOS = {
    "trained": ([*TRAIN, "--cpus", "2", "--profile"], None),
    "resumed": (["--out", "run", "--resume", "--set", "train.steps=3", "--cpus", "1"], "trained"),
    "exported": (["export", *TRAINED[:2], "--out", "model.pth"], None),
    "onnx": (["export", *TRAINED[:2], "--out", "model.onnx"], None),
    "tuned": ([*TRAIN, "--data", "../voc", "--weights", "model.pth", "--cpus", "1"], "exported"),
    "checked": (["check", *TRAIN[:2], *JOINED, "--out", "pictures", "--cpus", "1"], None),
    "converted": (["convert", *JOINED, "--out", "all.json"], None),
    "predicted": (["predict", *TRAINED[:2], "../coco/val", *PREDICT], None),
    "masks": ([*TRAIN, *MASKS, "--cpus", "1"], None),
    "masks predicted": (["predict", *LAST, "../coco/val", *PREDICT], "masks"),
    "proposed": (["propose", *TRAINED, "--out", "model.proposals", "--cpus", "2"], None),
    "fast": ([*TRAIN, *FAST, "--proposals", "model.proposals", "--cpus", "1"], "proposed"),
    "stages": (["--cfg", STAGED, *TRAIN[2:], "--set", "train.steps=1", "--cpus", "1"], None),
    "yolo": (["--cfg", "yolov3_tiny.ini", *TRAIN[2:], *YOLO, "--cpus", "2"], None),
    "darknet": (["export", *LAST, "--out", "model.weights"], "yolo"),
    "from darknet": (["predict", "--weights", "model.weights", "../coco/val", *PREDICT], "darknet"),
    "ssh": ([*TRAIN, *SSH, "--cpus", "1"], None),
    "answers": ([*ANSWERING, *ASKED, "--cpus", "2"], None),
    "answers submitted": (
        ["eval", *LAST, *ASKED, "--submission", "vqa.json", "--cpus", "1"],
        "answers",
    ),
    "answers scored": (
        ["score", "--metric", "vqa", "--truth", ASKED[1], "--results", "vqa.json"],
        "answers submitted",
    ),
    "answers checked": (["check", *ANSWERING[:2], *ASKED, "--cpus", "1"], None),
    "asked": (["predict", *LAST, *ASKED[2:], "20", "21", *QUESTION], "answers"),
    "answers built in": ([*ANSWERING, "--cpus", "1"], None),
    "answers exported": (["export", *LAST, "--out", "model.pth"], "answers"),
    "answers tuned": (
        [*ANSWERING, *ASKED, "--weights", "../answers/run/best.safetensors", "--cpus", "1"],
        None,
    ),
    "extracted": (["extract", *TRAINED, *EXTRACT, "--compress", "--cpus", "2"], None),
    "extracted from files": (
        ["extract", *TRAINED[:2], "../coco/val", *EXTRACT, "--cpus", "1"],
        None,
    ),
    "features converted": (["extract", *ASKED[2:], *EXTRACT, "--compress"], None),
    "features pooled": (
        ["extract", "--features", "made.features", "--pooled", "--out", "pooled.features"],
        "features converted",
    ),
    "ranks": ([*TRAIN, "--ranks", "2", "--cpus", "1", *ONE_BIT], None),
    "evaluated": (["eval", *TRAINED, "--results", "results.json", "--cpus", "2"], None),
    "scored": (["score", "--truth", "../coco", "--results", "results.json"], "evaluated"),
    "gpus": ([*TRAIN, "--gpus", "0,1"], None),
    "gpus through the host": ([*TRAIN, "--gpus", "0,1", "--set", "train.peer_copies=false"], None),
    "gpus by nccl": ([*TRAIN, "--ranks", "2", "--gpus", "0,1", *ONE_BIT], None),
    "gpus in ranks": ([*TRAIN, "--ranks", "2", "--gpus", "0,1", "--set", "ranks.nccl=false"], None),
}


def write_voc(folder):
    for part in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (folder / part).mkdir(parents=True)
    box = "<xmin>4</xmin><ymin>4</ymin><xmax>30</xmax><ymax>30</ymax>"
    for name in "abc":
        Image.effect_noise((40, 40), 60).save(folder / "JPEGImages" / f"{name}.png")
        (folder / "Annotations" / f"{name}.xml").write_text(
            f"<annotation><filename>{name}.png</filename>"
            f"<object><name>thing</name><bndbox>{box}</bndbox></object></annotation>"
        )
    (folder / "ImageSets/Main/train.txt").write_text("a\nb\n")
    (folder / "ImageSets/Main/val.txt").write_text("c\n")
    rows = "".join(f"JPEGImages/{name}.png,thing,4,4,30,30\n" for name in "abc")
    (folder / "boxes.csv").write_text(f"filename,class,xmin,ymin,xmax,ymax\n{rows}")


def add_polygons(folder):
    for path in folder.glob("*/*.json"):
        coco = json.loads(path.read_text())
        for each in coco["annotations"]:
            x, y, width, height = each["bbox"]
            each["segmentation"] = [[x, y, x + width, y, x, y + height]]
        path.write_text(json.dumps(coco))


def write_yolo(folder):
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    for name in "ab":
        Image.effect_noise((40, 40), 60).save(folder / "images" / f"{name}.jpg")
        (folder / "labels" / f"{name}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    (folder / "data.yaml").write_text("train: images\nnames: [thing]\n")


class Owners:
    """The object file behind each address, from the linker's map."""

    def __init__(self):
        text = Path(f"{PROGRAM}.map").read_text()
        start = int(re.search(r"0x(\w+)\s+PROVIDE \(__executable_start", text)[1], 16)
        pieces = re.findall(r"^ \.text\S*\s+0x(\w+)\s+0x0*[1-9a-f]\w* (\S+)$", text, re.MULTILINE)
        self.pieces = sorted((int(address, 16) - start, name) for address, name in pieces)

    def of(self, address):
        return self.pieces[bisect.bisect(self.pieces, (int(address, 16), "")) - 1][1]

    def is_the_products(self, site):
        """The stand-ins' own allocations are not; the device calls that they serve are."""
        function, caller, *_ = site.split()
        standins = {
            f"{path.name}.o" for path in Path(__file__).parents[1].glob("cuda/libraries/*.c")
        }
        owner = self.of(caller)
        in_standin = "libmt_sim" in owner or (
            "standin" in owner and owner.rstrip(")").split("(")[-1] in standins
        )
        return not in_standin or function.startswith(("cuda", "cudnn", "cublas", "nccl"))


def describe(site):
    function, *callers = site.split()
    addresses = [f"{int(caller, 16) - 1:x}" for caller in callers]
    names = subprocess.run(
        ["addr2line", "-fpse", PROGRAM, *addresses], capture_output=True, text=True
    )
    return f"{function} from {'; '.join(names.stdout.splitlines())}"


def run(root, folder, scenario, **environment):
    command, start = SCENARIOS[scenario]
    if start:
        shutil.copytree(root / start, root / folder)
    (root / folder).mkdir(exist_ok=True)
    return subprocess.run(
        ["timeout", "--signal=KILL", "120", PROGRAM, *command],
        cwd=root / folder,
        env={**os.environ, "MT_SIM_GPUS": "2", **environment},
        capture_output=True,
        text=True,
    )


def results(folder, patterns=("run/*.safetensors", "*.json", "model.*", "*.features")):
    return {path.name: path.read_bytes() for pattern in patterns for path in folder.glob(pattern)}


def overlook_refused_release(site, result):
    """What the driver refuses to release cannot be released; the stand-in aborts at exit for it."""
    leak = re.search(r"simulator: leaked at exit.*", result.stderr)
    if leak and re.search(RELEASING, describe(site)):
        result.stderr = result.stderr.replace(leak[0], "")
        result.returncode = int("error: " in result.stderr)


def find_flaw(root, folder, scenario, result, usual_output):
    usual, found = results(root / scenario), results(root / folder)
    if re.search("Sanitizer|runtime error|simulator:|is stuck", result.stderr):
        return "a leak, a crash or a hang"
    if not set(found.values()) <= set(usual.values()):
        return "a damaged file"
    resumable = set((root / folder).glob("*.features.partial")) if result.returncode else set()
    if set((root / folder).rglob("*.partial")) - resumable:
        return "a partial file"
    if result.returncode == 0:
        whole = all(found.get(n) == usual[n] for n in usual if not n.startswith(("step", "resid")))
        # After a failure these may differ, since they hold what was done.
        whole &= results(root / folder, ["pictures/*"]) == results(root / scenario, ["pictures/*"])
        if (root / folder / "run").exists():
            whole &= runs.untimed(root / folder / "run") == runs.untimed(root / scenario / "run")
        return None if whole and result.stdout == usual_output else "another result"
    if result.returncode in (1, 2) and re.search(r"^error: \S", result.stderr, re.MULTILINE):
        return None
    return f"exit status {result.returncode}, or no message"


@pytest.fixture(scope="module")
def surveyed(tmp_path_factory):
    """The folder of the undisturbed runs, their output, and a scenario that reaches each site."""
    root = tmp_path_factory.mktemp("faults")
    runs.write_photos(root / "coco", (("train", 4), ("val", 2)))
    add_polygons(root / "coco")
    write_voc(root / "voc")
    write_yolo(root / "yolo")
    question_runs.write_set(root / "vqa")
    owners, outputs, sites = Owners(), {}, {}
    for scenario in SCENARIOS:
        if "gpus" in scenario and not standin.PROGRAM.exists():
            continue
        result = run(root, scenario, scenario, MT_FAULT_SITES=str(root / f"{scenario}.sites"))
        assert result.returncode == 0, result.stderr
        outputs[scenario] = result.stdout
        for site in sorted((root / f"{scenario}.sites").read_text().splitlines()):
            if site not in sites and owners.is_the_products(site):
                sites[site] = scenario
    return root, outputs, sites


@pytest.mark.parametrize("sample", [16, pytest.param(None, marks=pytest.mark.long, id="all")])
def test_each_call_site_can_fail(surveyed, sample):
    root, outputs, sites = surveyed
    kinds = Counter(site.split()[0] for site in sites)
    assert {"calloc", "pthread_create", "write", "fsync", "rename"} <= kinds.keys()
    only = os.environ.get("MT_FAULT_ONLY", "")
    chosen = [site for site in sites if re.search(only, f"{site} {sites[site]}")]
    if sample:
        chosen = random.Random(0).sample(chosen, sample)

    def try_site(site):
        folder = site.replace(" ", "-")
        result = run(root, folder, sites[site], MT_FAULT=site)
        overlook_refused_release(site, result)
        flaw = find_flaw(root, folder, sites[site], result, outputs[sites[site]])
        shutil.rmtree(root / folder)
        tail = result.stderr.split("fault injected")[-1]
        report = flaw and f"{flaw} in '{sites[site]}' at {describe(site)}: {tail[-1500:]}"
        return report, "fault injected" in result.stderr, result.returncode

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        reports, reached, statuses = zip(*pool.map(try_site, chosen), strict=True)
    print(f"{len(chosen)} sites, {sum(reached)} reached; statuses {Counter(statuses)}; {kinds}")
    flaws = [report for report in reports if report]
    assert not flaws, "\n\n".join(flaws)
    # Which thread gets to a piece of work first decides a few of the sites.
    assert sum(reached) > 0.7 * len(chosen)

"""Training with --gpus on the stand-in CUDA runtime, which shows logic and order, never speed."""

import json
import re
import signal

import pytest
from conftest import BUILD
from safetensors.numpy import load
from standin import Run, needs_standin, run_standin

pytestmark = needs_standin

NORMS = {
    "frozen": {"model.freeze": 1},
    "batch": {"model.norm": "batch", "train.batch": 6, "train.micro_batch": 2},
}
FROZEN = NORMS["frozen"]
OVERFLOWING = {**FROZEN, "train.precision": "auto", "train.loss_scale": 2**30}


@pytest.fixture
def train(tmp_path):
    def run(flags, settings=FROZEN, **options):
        return Run(tmp_path / "run", flags, settings, **options)

    return run


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Like `train`, for runs that several tests read."""
    runs = {}

    def run(flags, settings=FROZEN, **options):
        key = repr((flags, settings, options))
        if key not in runs:
            runs[key] = Run(tmp_path_factory.mktemp("shared") / "run", flags, settings, **options)
        return runs[key]

    return run


def worst_difference(run, reference):
    """The largest relative difference of any loss term or gradient norm in any step."""
    return max(
        abs(step[key] / expected[key] - 1) if expected[key] else abs(step[key])
        for step, expected in zip(run.steps, reference.steps, strict=True)
        for key in expected
        if "loss" in key or key == "grad_norm"
    )


def images_per_gpu(run):
    lines = re.findall(r"^gpu (\d+) +(\d+) images, busy [\d.]+ s", run.log, re.MULTILINE)
    return [(int(gpu), int(images)) for gpu, images in lines]


# ---- Against the CPU back end ----

FP32_TOLERANCE = 1e-4


@pytest.mark.parametrize("norm", NORMS)
def test_fp32_matches_the_cpu(shared, norm):
    run = shared("--gpus 0,1", NORMS[norm])
    assert worst_difference(run, shared("--cpus 1", NORMS[norm])) < FP32_TOLERANCE


def test_fused_and_unfused_library_calls_both_match_the_cpu(shared, train):
    def fused_calls(run):
        calls = run.count("cudnnBackendExecute") + run.count("cublasLtMatmul")
        return {name.split(".")[0] for name in calls if "fused" in name}

    unfused = train("--gpus 0,1", fusion="off")
    assert fused_calls(shared("--gpus 0,1")) == {"forward_fused", "fused"}
    assert not fused_calls(unfused)
    assert worst_difference(unfused, shared("--cpus 1")) < FP32_TOLERANCE


@pytest.mark.parametrize(
    "settings",
    [{"train.precision": "bf16"}, {"train.precision": "fp16"}, {"train.tf32": "true"}],
    ids=["bf16", "fp16", "tf32"],
)
def test_reduced_precision_stays_near_fp32(shared, train, settings):
    run = train("--gpus 0,1", FROZEN | settings)
    assert any("tensor_core" in name for name in run.count("cudnnBackendExecute"))
    # Rounding changes which proposals are sampled, so single terms can differ more than their sum.
    for step, expected in zip(run.steps, shared("--cpus 1").steps, strict=True):
        assert step["loss"] == pytest.approx(expected["loss"], rel=0.02)
        assert step["grad_norm"] == pytest.approx(expected["grad_norm"], rel=0.1)


CLASSIC = {"model.neck": "none", "model.freeze": 0, "roi.pool": "max"}
MOSAIC = {"data.letterbox": "true", "augment.mosaic": 1}
FAMILY = {
    "rpn": {"model.type": "rpn"},
    "fast": {"model.type": "fast_rcnn"},
    "mask": {"model.type": "mask_rcnn", "mask.pool_size": 3, "mask.layers": 1, "mask.channels": 8},
    "alexnet": {**CLASSIC, "model.backbone": "alexnet", "roi.dropout": 0.5},
    "vgg16": {**CLASSIC, "model.backbone": "vgg16", "roi.dropout": 0.5},
    "c4": {**CLASSIC, "roi.pool_size": 4},
    "yolo": {**NORMS["batch"], "model.type": "yolov3_tiny", "model.freeze": 0, **MOSAIC},
    # Every module must find a face among its few anchors.
    "ssh": {
        "model.type": "ssh",
        "model.neck": "none",
        "model.backbone": "vgg16",
        "data.classes": "circle",
        "ssh.sizes": "12,16,20,24,32,48",
        "ssh.channels": 16,
        "ssh.positive_iou": 0.1,
        "ssh.negative_iou": 0.05,
    },
}


@pytest.mark.parametrize(
    "model",
    [m if m in ("mask", "alexnet") else pytest.param(m, marks=pytest.mark.long) for m in FAMILY],
)
def test_each_model_matches_the_cpu_and_is_the_same_on_any_gpus(shared, tmp_path, model):
    settings = FROZEN | FAMILY[model]
    if model == "fast":
        weights = shared("--cpus 1", FROZEN | FAMILY["rpn"]).folder / "last.safetensors"
        settings["data.proposals"] = tmp_path / "train.proposals"
        flags = ["--split", "train", "--out", settings["data.proposals"], "--gpus", "0,1"]
        run_standin("propose", "--weights", weights, *flags)
    run = shared("--gpus 0,1", settings)
    assert all(step[key] > 0 for step in run.steps for key in step if "loss" in key)
    assert worst_difference(run, shared("--cpus 1", settings)) < FP32_TOLERANCE
    assert run.checkpoint == shared("--gpus 2", settings, order="reverse").checkpoint


@pytest.mark.long
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", ["mask", "alexnet", "c4", "yolo", "ssh"])
def test_each_kind_of_head_stays_near_fp32_in_16_bits(shared, train, model, precision):
    settings = FROZEN | FAMILY[model]
    run = train("--gpus 0", settings | {"train.precision": precision})
    for step, expected in zip(run.steps, shared("--cpus 1", settings).steps, strict=True):
        assert step["loss"] == pytest.approx(expected["loss"], rel=0.02)
        assert step["grad_norm"] == pytest.approx(expected["grad_norm"], rel=0.1)


def test_eval_matches_the_cpu_and_is_the_same_on_any_gpus(shared, tmp_path):
    def detections(*flags):
        weights, results = shared("--gpus 0,1").folder / "last.safetensors", tmp_path / "found.json"
        few = ["--set", "data.builtin_val=4"]
        run_standin("eval", "--weights", weights, "--results", results, *few, *flags)
        return json.loads(results.read_text())

    found, expected = detections("--gpus", "1"), detections("--cpus", "1")
    assert found and found == detections("--gpus", "3,0,2")
    for box, other in zip(found, expected, strict=True):
        assert (box["image_id"], box["category_id"]) == (other["image_id"], other["category_id"])
        assert box["bbox"] == pytest.approx(other["bbox"], abs=0.02)
        assert box["score"] == pytest.approx(other["score"], abs=1e-3)


# ---- The same bytes however the work is spread ----


@pytest.mark.parametrize("gpus", ["0", "0,1,2", "0,2,3", "3,0"])
def test_any_list_gives_the_same_bytes_and_touches_no_other_gpu(shared, gpus):
    run, listed = shared(f"--gpus {gpus}"), [int(gpu) for gpu in gpus.split(",")]
    assert run.checkpoint == shared("--gpus 0,1").checkpoint
    assert run.contexts == set(listed)
    shares = {1: [6], 2: [4, 2], 3: [2, 2, 2]}[len(listed)]
    assert images_per_gpu(run) == list(zip(listed, shares, strict=True))


def test_batch_norm_gives_the_same_bytes_on_other_gpus_in_reverse_thread_order(shared, train):
    run = train("--gpus 3,1,2", NORMS["batch"], order="reverse")
    assert run.checkpoint == shared("--gpus 0,1", NORMS["batch"]).checkpoint
    assert run.contexts == {1, 2, 3}


@pytest.mark.parametrize(
    "gpus, peers, settings, notice",
    [
        ("0,2,3", "none", {}, "^6 links go through host memory, because there is no peer access"),
        ("3,0", "zeros", {}, "^warning: .*deliver wrong data: gpu 0 to gpu 3, gpu 3 to gpu 0$"),
        ("1,2", "stall", {"train.peer_copies": "false"}, "because train.peer_copies is off"),
    ],
    ids=["absent", "wrong", "turned-off"],
)
def test_links_through_the_host_give_the_same_bytes(shared, train, gpus, peers, settings, notice):
    run = train(f"--gpus {gpus}", FROZEN | settings, peers=peers)
    assert run.checkpoint == shared("--gpus 0,1").checkpoint
    assert re.search(notice, run.log, re.MULTILINE), run.log
    assert run.count("cudaMemcpyPeerAsync").total() == (2 if peers == "zeros" else 0)
    assert run.contexts == set(map(int, gpus.split(",")))


def test_working_links_are_used_without_a_notice(shared):
    run = shared("--gpus 0,1")
    assert "host memory" not in run.log and run.count("cudaMemcpyPeerAsync").total() > 2


def test_two_workers_can_share_a_gpu(shared, train):
    run = train("--gpus 0,0", FROZEN | {"train.share_devices": "true"})
    assert run.checkpoint == shared("--gpus 0,1").checkpoint
    assert run.contexts == {0}


def test_a_resume_on_other_gpus_gives_the_same_bytes(shared, train):
    train("--gpus 0,1,2", FROZEN | {"train.steps": 1, "eval.every": "1 step"})
    run = train("--gpus 3,1 --resume")
    assert "resuming after step 1" in run.log
    assert run.checkpoint == shared("--gpus 0,1").checkpoint


def test_no_flag_means_all_gpus_and_one_too_many_idles(shared, train):
    run = train("")
    assert images_per_gpu(run) == [(0, 2), (1, 2), (2, 2), (3, 0)]
    assert "1 of 4 devices will idle" in run.log
    assert run.checkpoint == shared("--gpus 0,1").checkpoint


def test_all_means_the_visible_gpus(train):
    # The hidden cards have no bf16, so `auto` shows whether they were looked at.
    settings = {"train.steps": 1, "train.precision": "auto"}
    run = train("--gpus all", settings, visible="3,1", arch="75,90,75,80")
    assert re.findall(r"^gpu (\d) .*sm_(\d+), CUDA", run.log, re.M) == [("0", "80"), ("1", "90")]
    assert images_per_gpu(run) == [(0, 2), (1, 1)]
    assert " in bf16;" in run.log


def test_overflowing_fp16_steps_are_skipped_alike_everywhere(tmp_path):
    def train(name, flags, steps):
        return Run(tmp_path / name, flags, OVERFLOWING | {"train.steps": steps}, arch="90,75")

    steps = 16
    whole = train("whole", "--gpus 0,1", steps)
    assert " in fp16;" in whole.log
    skipped = [step.get("skipped", False) for step in whole.steps]
    assert skipped[0] and not skipped[-1]
    assert [step["loss_scale"] for step in whole.steps] == [
        2**30 >> sum(skipped[:i]) for i in range(steps)
    ]
    assert f"{sum(skipped)} of {steps} steps overflowed" in whole.log

    # Skipped steps change neither weights nor moments.
    after_one = load(train("parts", "--gpus 1", 1).checkpoint)
    after_two = load(train("parts", "--gpus 3,1 --resume", 2).checkpoint)
    assert all((after_two[name] == tensor).all() for name, tensor in after_one.items())
    assert train("parts", "--gpus 2,1,0 --resume", steps).checkpoint == whole.checkpoint


# ---- Bad input and failures ----


@pytest.mark.parametrize(
    "gpus, settings, machine, message",
    [
        ("0", {}, {"gpus": 0}, "no NVIDIA driver found.*--cpus"),
        ("0", {}, {"driver": 11040}, "driver is too old.*11.4.*update"),
        ("0", {}, {"visible": ""}, "no GPU.*CUDA_VISIBLE_DEVICES"),
        ("0,4", {}, {}, "no GPU 4: found 4"),
        ("2", {}, {"visible": "2,3"}, "no GPU 2: found 2.*CUDA_VISIBLE_DEVICES"),
        ("1,0,1", {}, {}, "GPU 1 is listed twice.*train.share_devices"),
        ("0,,1", {}, {}, "--gpus 0,,1: expected"),
        ("0,1", {}, {"arch": "90,52"}, "gpu 1 .*sm_52.* is not supported.*leave it out"),
        ("0,1", {"train.precision": "bf16"}, {"arch": "90,75"}, "bf16: gpu 1 .*use fp16"),
    ],
)
def test_bad_devices_are_refused_before_data_is_read(train, gpus, settings, machine, message):
    run = train(f"--gpus {gpus} --data absent-folder", settings, status=2, **machine)
    assert re.search(message, run.log), run.log
    assert "absent-folder" not in run.log
    assert not run.contexts and not run.folder.exists()


def test_with_no_driver_and_no_flag_the_cpu_trains(train):
    run = train("", {"train.batch": 1}, gpus=0)
    assert re.search("1 CPU replica.*no NVIDIA driver found", run.log)
    assert len(run.steps) == 2 and run.checkpoint


def test_too_little_memory_is_found_before_any_is_taken(train):
    run = train("--gpus 0,1", status=2, memory=2_000_000)
    assert re.search(r"gpu 0: .*B is needed.*2(\.0+)? MB is free; lower train.micro_batch", run.log)
    assert not run.count("cudaMalloc")


def test_a_failed_allocation_on_one_gpu_ends_the_run(train):
    run = train("--gpus 0,1", status=1, fail="cudaMalloc:3")
    assert re.search(r"gpu \d is out of memory: .* asked for, .* free; lower train\.", run.log)


def test_a_stalled_link_names_the_pair_and_the_way_out(train):
    run = train("--gpus 1,3", {"train.link_timeout": 1}, status=1, peers="stall")
    pair = "(gpu 1 to gpu 3|gpu 3 to gpu 1)"
    assert re.search(f"{pair} did not finish in 1 s.*train.peer_copies=false", run.log)


@pytest.mark.parametrize(
    "function, place",
    [
        ("cudaLaunchKernel", r"\w+ to \d+x\d+x\d+x\d+"),
        ("cudnnBackendExecute", r"conv\w* to \d+x\d+x\d+x\d+"),
        ("cublasLtMatmul", r"conv\w* to \d+x\d+x\d+x\d+"),
        ("cudaMemcpyPeerAsync", r"copy from gpu \d"),
    ],
)
def test_a_failed_call_names_the_gpu_the_op_and_the_step(shared, train, function, place):
    in_second_step = shared("--gpus 0,1").count(function).total() * 2 // 3
    run = train("--gpus 0,1", status=1, fail=f"{function}:{in_second_step}")
    assert re.search(rf"step 2: gpu \d: {place}", run.log), run.log
    assert len(run.steps) == 1
    assert run.count("cudaStreamDestroy").total() == 6, "each worker closes its three streams"


def test_a_failed_launch_outside_the_graph_is_named_too(shared, train):
    last = shared("--gpus 0,1").count("cudaLaunchKernel").total()
    run = train("--gpus 0,1", status=1, fail=f"cudaLaunchKernel:{last}")
    assert re.search(r"step 2: gpu \d: update: ", run.log), run.log
    assert not (run.folder / "last.safetensors").exists()


# ---- The checks above can fail ----


def test_the_mutant_program_is_sound_until_a_mistake_is_named(shared, train):
    assert train("--gpus 0,1", mutant="none").checkpoint == shared("--gpus 0,1").checkpoint


@pytest.mark.parametrize("awaited", ["free_input", "upload", "gradients", "sums", "weights"])
def test_a_removed_event_wait_is_a_race(train, awaited):
    if "MTRAIN_SANITIZE:STRING=thread" not in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("needs the ThreadSanitizer build")
    # Only a third micro-batch in one step reuses an input buffer before the host has waited.
    gpus = "0" if awaited == "free_input" else "0,1"
    run = train(f"--gpus {gpus}", mutant=f"no_wait_for_{awaited}", status=66)
    assert "ThreadSanitizer: data race" in run.log


def test_a_launch_on_the_wrong_device_is_caught(train):
    run = train("--gpus 0,1", mutant="launch_on_gpu_0", status=-signal.SIGABRT)
    assert re.search("belongs to device 1, but the .*current device is 0", run.log)


def test_a_context_on_an_unlisted_gpu_is_caught(train):
    assert train("--gpus 1", {"train.steps": 1}, mutant="pin_on_gpu_0").contexts == {0, 1}


def test_a_swapped_stride_is_caught(shared, train):
    run = train("--gpus 0,1", mutant="swapped_strides")
    assert worst_difference(run, shared("--cpus 1")) > 100 * FP32_TOLERANCE


@pytest.mark.parametrize(
    "notes, hazard", [("numerical", "not deterministic"), ("behavior", "compiled at run time")]
)
def test_an_unfit_cudnn_engine_is_caught(train, notes, hazard):
    run = train("--gpus 0", mutant=f"{notes}_notes_ignored", status=-signal.SIGABRT)
    assert f"the chosen engine is {hazard}" in run.log


@pytest.mark.parametrize("dropped", ["gradients", "weights"])
def test_a_dropped_peer_copy_is_caught(shared, train, dropped):
    run = train("--gpus 0,1", mutant=f"dropped_{dropped}")
    assert run.checkpoint != shared("--gpus 0").checkpoint


@pytest.mark.parametrize("when", ["train.replica_check", "checkpoint.every"])
def test_the_replica_check_names_the_gpu_that_missed_a_copy(train, when):
    run = train("--gpus 1,0,2", {when: 1}, mutant="dropped_weights", status=1)
    assert "after step 1 the weights on gpu 1 differ from those on gpu 0" in run.log
    assert len(run.steps) == 1 and not list(run.folder.glob("*.safetensors"))

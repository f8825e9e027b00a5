"""The command line's help, mistakes and exit statuses."""

import json
import os
import re
import subprocess

import pytest

COMMANDS = {
    "train": ["--cfg", "--data", "--weights", "--out", "--resume", "--set", "--cpus", "--gpus"],
    "eval": ["--weights", "--data", "--split", "--results", "--set", "--cpus", "--gpus"],
    "extract": ["--weights", "--features", "--out", "--pooled", "--type", "--compress", "--gpus"],
    "propose": ["--weights", "--proposals", "--data", "--split", "--out", "--cpus", "--gpus"],
    "score": ["--truth", "--results", "--metric", "--max-detections"],
}


def test_no_arguments_prints_usage_as_a_failure(mtrain):
    run = mtrain(status=2)
    assert run.stdout == ""
    assert run.stderr == mtrain("--help").stdout
    assert all(f"\n  {command} " in run.stderr for command in COMMANDS)


def test_version(mtrain):
    assert re.fullmatch(r"mtrain \d+\.\d+\.\d+\n", mtrain("--version").stdout)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_the_options_within_80_columns(mtrain, command):
    run = mtrain(command, "--help")
    assert run.stderr == ""
    assert all(f"\n  {flag} " in run.stdout for flag in [*COMMANDS[command], "--json"])
    assert max(map(len, run.stdout.splitlines())) <= 80
    assert mtrain(command, "--no-such-flag", "-h").stdout == run.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "unknown command 'trian'; did you mean 'train'?"),
        ("evaluate", "did you mean 'eval'?"),
        ("help", "did you mean '--help'?"),
        ("frobnicate", "unknown command 'frobnicate'\n"),
        ("--config=a.ini", "unknown option '--config'; did you mean '--cfg'?"),
        ("-cfg a.ini", "did you mean '--cfg'?"),
        ("train --cpu 2", "did you mean '--cpus'?"),
        ("score --max 2", "did you mean '--max-detections'?"),
        ("score --zzz", "unknown option '--zzz'\nSee 'mtrain score --help'."),
        ("train a.ini", "unexpected argument 'a.ini'"),
        ("--cfg", "--cfg needs a value"),
        ("--cfg=", "--cfg needs a value"),
        ("--out --resume", "--out needs a value"),
        ("--resume=yes", "--resume takes no value"),
        ("--cpus 0", "--cpus must be a whole number from 1 to 256, not '0'"),
        ("--cpus 257", "not '257'"),
        ("--cpus -1", "not '-1'"),
        ("--cpus=2x", "not '2x'"),
        ("--cpus 99999999999999999999", "from 1 to 256"),
        ("train", "--cfg FILE is required"),
        ("eval", "--weights W is required"),
        ("score --truth a", "--results FILE is required"),
        ("score --truth a --results b --metric mask", "voc07, wider, recall or vqa, not 'mask'"),
        ("score --truth absent.json --results b", "absent.json"),
        ("--\x1b[2J", "unknown option '--\\x1b[2J'"),
    ],
)
def test_mistakes_exit_2_and_say_why(mtrain, tmp_path, arguments, message):
    run = mtrain(*arguments.split(), status=2, cwd=tmp_path)
    assert run.stdout == ""
    assert run.stderr.startswith("error: ")
    assert message in run.stderr
    assert not list(tmp_path.iterdir())


def test_values_may_follow_an_equals_sign_and_the_last_counts(mtrain, tmp_path):
    truth = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 9, "height": 9}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [],
    }
    (tmp_path / "a=b.json").write_text(json.dumps(truth))
    (tmp_path / "none.json").write_text("[]")
    flags = "--truth=a=b.json --results none.json --max-detections 5 --max-detections=7 --json"
    assert json.loads(mtrain("score", *flags.split(), cwd=tmp_path).stdout)["max_detections"] == 7


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return writer


@pytest.mark.parametrize("output", [closed_pipe, lambda: os.open("/dev/full", os.O_WRONLY)])
def test_a_failed_write_of_the_results_is_a_failure(mtrain, output):
    with open(output(), "wb") as file:
        run = subprocess.run([mtrain.program, "--help"], stdout=file, stderr=subprocess.PIPE)
    assert run.returncode == 1
    assert b"standard output" in run.stderr

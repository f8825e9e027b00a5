"""The installed program, library and manuals, used from outside the checkout."""

import json
import os
import re
import shlex
import shutil

import jobs
import pytest
import runs
from conftest import BUILD, ROOT, runner
from PIL import Image

DEMO = ["train.steps=4", "train.batch=4", "data.builtin_val=4", "eval.every=2"]


def run(program, *arguments, **options):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return runner(program)(*arguments, **options)


def install(build, prefix):
    """Moves it afterwards, since nothing may depend on where it was put."""
    run("cmake", "--install", build, "--prefix", f"{prefix}-before")
    return shutil.move(f"{prefix}-before", prefix)


def only(prefix, pattern):
    (path,) = prefix.rglob(pattern)
    return path


def build_examples(prefix, folder):
    run("cmake", "-S", only(prefix, "examples"), "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", folder)
    return folder


def train_demo(prefix, folder, *launcher):
    folder.mkdir(exist_ok=True)
    flags = [word for setting in DEMO for word in ("--set", setting)]
    run(*launcher, prefix / "bin/mtrain", "--cfg", "demo.ini", *flags, cwd=folder)
    return folder / "runs/demo"


def check_installation(prefix, folder):
    """The program and the example give the same model."""
    trained = train_demo(prefix, folder / "any folder")
    examples = build_examples(prefix, folder / "examples")
    printed = run(examples / "train-example", "demo.ini", folder / "by-example", *DEMO).stdout
    assert runs.digest(folder / "by-example") == runs.digest(trained)
    return trained, examples, printed


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(BUILD, tmp_path_factory.mktemp("installed") / "prefix")


@pytest.fixture(scope="module")
def used(prefix, tmp_path_factory):
    return check_installation(prefix, tmp_path_factory.mktemp("used"))


@pytest.fixture(scope="module")
def flags(mtrain):
    """Of each command, from its --help."""
    commands = re.findall(r"^  (\w+) +[A-Z]", mtrain("--help").stdout, re.MULTILINE)
    assert {"train", "predict"} < set(commands)
    return {
        name: set(re.findall(r"^  (?:-h, )?(--[\w-]+)", mtrain(name, "--help").stdout, re.M))
        for name in commands
    }


def test_the_callbacks_report_what_the_metrics_file_holds(used):
    trained, _, printed = used
    assert printed.splitlines() == [
        f"step {line['step']} of 4: loss {line['loss']:.4f}"
        if "loss" in line
        else f"after step {line['step']}: AP50 {line['ap50']:.4f}"
        for line in runs.lines(trained)
    ]


def test_the_host_programs_decimal_comma_changes_no_file(used, tmp_path):
    trained, examples, _ = used
    run("localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de_DE")
    german = {**os.environ, "LOCPATH": str(tmp_path), "LC_ALL": "de_DE"}
    out = tmp_path / "run"
    printed = run(examples / "train-example", "demo.ini", out, *DEMO, env=german).stdout
    assert re.search(r"loss \d+,\d{4}", printed)
    assert runs.digest(out) == runs.digest(trained)
    assert runs.untimed(out) == runs.untimed(trained)
    assert (out / "config.ini").read_text() == (trained / "config.ini").read_text()
    assert not re.search(r'\b(x|y|width|height)="\d+,\d', (out / "report.html").read_text())


def test_the_prediction_example_builds_with_pkg_config(prefix, mtrain, tmp_path):
    package = only(prefix, "mtrain.pc")
    options = shlex.split(run("pkg-config", "--cflags", "--libs", package).stdout)
    source, example = only(prefix, "predict.c"), tmp_path / "predict"
    run("cc", source, *options, f"-Wl,-rpath,{package.parents[1]}", "-o", example)

    runs.train(mtrain, tmp_path / "run", "train.steps=1", "eval.every=never")
    weights, image = tmp_path / "run/last.safetensors", tmp_path / "photo.png"
    # An untrained model is sure of nothing, so the run's log gives it a low threshold.
    (tmp_path / "run/metrics.jsonl").write_text('{"step":1,"ap":0.1,"threshold":0.1}\n')
    Image.effect_noise((80, 60), 60).save(image)
    mtrain("predict", "--weights", weights, image, "--out", tmp_path / "found")
    expected = json.loads((tmp_path / "found/results.json").read_text())
    rows = [line.split("\t") for line in run(example, weights, image).stdout.splitlines()]
    assert expected
    assert [row[1:3] for row in rows] == [
        [each["category_name"], f"{each['score']:.3f}"] for each in expected
    ]
    assert "absent.png" in run(example, weights, "absent.png", status=1).stderr


def test_the_library_exports_what_its_headers_declare(prefix, tmp_path):
    source = tmp_path / "all.c"
    source.write_text("".join(f"#include <mtrain/{h.name}>\n" for h in prefix.glob("include/*/*")))
    strictly = [f"-I{prefix}/include", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only"]
    run("gcc", *strictly, "-std=c99", "-aux-info", tmp_path / "declared", source)
    run("g++", *strictly, "-std=c++11", "-x", "c++", source)
    declared = set(re.findall(r"\b(mt_\w+) \(", (tmp_path / "declared").read_text()))
    symbols = run("nm", "-D", "--defined-only", only(prefix, "libmtrain.so")).stdout
    assert {"mt_train", "mt_predictor_open"} < declared
    assert {line.split()[-1] for line in symbols.splitlines()} == declared


def test_the_configs_are_installed(prefix):
    installed = {path.name: path.read_text() for path in only(prefix, "configs").iterdir()}
    assert installed == {path.name: path.read_text() for path in (ROOT / "data").glob("*.ini")}


def test_the_installed_mpi_plugin_is_found(prefix, used, tmp_path):
    *launcher, _ = jobs.mpirun(["program"])
    launcher = [word for word in launcher if "MTRAIN_MPI_PLUGIN" not in str(word)][:-1] + [2]
    assert runs.digest(train_demo(prefix, tmp_path, *launcher)) == runs.digest(used[0])


def test_the_man_page_has_every_option(prefix, flags):
    shown = run("groff", "-k", "-man", "-ww", "-Tascii", "-P-cbou", unpack_man_page(prefix))
    assert shown.stderr == ""
    sections = dict(re.findall(r"^   (\w+)\n((?:(?:    .*)?\n)+)", shown.stdout, re.MULTILINE))
    for command, expected in flags.items():
        listed = re.findall(r"^       (--[\w-]+)", sections[command], re.MULTILINE)
        assert {*listed, "--help"} == expected


def unpack_man_page(prefix):
    page = prefix.parent / "mtrain.1"
    page.write_text(run("gzip", "-dc", only(prefix, "mtrain.1.gz")).stdout)
    return page


def bash_offers(prefix, line, folder):
    script = """source "$1"; read -ra COMP_WORDS <<<"$2"; [[ $2 != *' ' ]] || COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _mtrain mtrain "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    file = prefix / "share/bash-completion/completions/mtrain"
    return set(run("bash", "-c", script, "-", file, line, cwd=folder).stdout.split())


def fish_offers(prefix, line, folder):
    script = "source $argv[1]; complete -C $argv[2]"
    shown = run("fish", "--no-config", "-c", script, only(prefix, "*.fish"), line, cwd=folder)
    return {row.split("\t")[0] for row in shown.stdout.splitlines()}


def zsh_offers(prefix, line, folder):
    """zsh completes only in a terminal. There, Tab is made to insert every match."""
    (folder / ".zshrc").write_text(
        f"fpath=({prefix}/share/zsh/site-functions $fpath); autoload compinit; compinit -uD\n"
        "every() { compstate[insert]=all }; comppostfuncs=(every)\n"
        "offer() { zle complete-word; print -r -- $BUFFER >.line; BUFFER=exit }\n"
        "zle -N offer; bindkey '^I' offer\n"
    )
    script = """zmodload zsh/zpty; export ZDOTDIR=$PWD; zpty z zsh -di; zpty -w z "$1"$'\\t'
        while zpty -r z row; do :; done"""
    run("zsh", "-fc", script, "-", line, cwd=folder, timeout=20)
    *before, typed = line.split()
    return set(shlex.split((folder / ".line").read_text())[len(before) :]) - {typed}


@pytest.mark.parametrize(
    "offers",
    [bash_offers, *(pytest.param(f, marks=pytest.mark.long) for f in (zsh_offers, fish_offers))],
)
def test_completion(prefix, flags, offers, tmp_path):
    (tmp_path / "dear.ini").touch()
    assert offers(prefix, "mtrain ex", tmp_path) == {"export", "extract"}
    assert offers(prefix, "mtrain --cfg de", tmp_path) == {"demo.ini", "dear.ini"}
    assert offers(prefix, "mtrain eval --set eval.pa", tmp_path) == {"eval.patience="}
    assert offers(prefix, "mtrain --gpus de", tmp_path) == set()
    for command, expected in flags.items():
        assert {f.rstrip("=") for f in offers(prefix, f"mtrain {command} --", tmp_path)} == expected


@pytest.mark.long
def test_the_deb(tmp_path):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("dpkg-dev is not installed")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path / "packed")
    (package,) = (tmp_path / "packed").glob("mtrain_*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends").stdout
    assert "libyajl" in depends
    assert not re.search("mpi|cuda|cudnn|python", depends)
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    check_installation(tmp_path / "root/usr", tmp_path)


@pytest.mark.long
def test_a_clone(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    clone = tmp_path / "clone"
    run("git", "clone", ROOT.as_uri(), clone)
    run("cmake", "--preset", "default", "-DMTRAIN_CUDA=OFF", cwd=clone)
    run("cmake", "--build", "--preset", "default", cwd=clone)
    prefix = install(clone / "build", tmp_path / "prefix")
    shutil.rmtree(clone)
    check_installation(prefix, tmp_path)

"""Includes point one way between the folders of src/, and libraries stay in their layer."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# "mtrain" is include/mtrain, the public headers. Each layer may use those before it.
LAYERS = [
    "mtrain", "base", "math", "ops", "graph", "device", "cpu",
    "data", "models", "eval", "comm", "io", "train", "cli",
]  # fmt: skip
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)


def includes():
    """(file, its layer, the header, whether that is in quotes) for every #include."""
    found = [
        (str(path.relative_to(ROOT)), path.relative_to(top).parts[0], header, quote == '"')
        for top in (ROOT / "include", ROOT / "src")
        for path in sorted(top.rglob("*"))
        if path.suffix in (".c", ".h", ".inc")
        for quote, header in INCLUDE.findall(path.read_text(encoding="utf-8"))
    ]
    assert found
    return found


def test_every_folder_is_a_known_layer():
    assert {layer for _, layer, _, _ in includes()} <= set(LAYERS)


def test_our_headers_are_included_by_layer_and_name():
    """A relative path would get round the other tests."""
    assert not [
        (file, header)
        for file, _, header, quoted in includes()
        if ".." in header or quoted != (header.split("/")[0] in LAYERS and "/" in header)
    ]


def test_includes_point_one_way():
    assert not [
        (file, header)
        for file, layer, header, quoted in includes()
        if quoted and header.split("/")[0] in LAYERS[LAYERS.index(layer) + 1 :]
    ]


def test_the_command_line_uses_only_the_public_api_and_base():
    used = {h.split("/")[0] for _, layer, h, quoted in includes() if layer == "cli" and quoted}
    assert used == {"cli", "mtrain", "base"}


def test_only_the_cpu_back_end_sees_onednn():
    graph = includes()
    seeing = {file for file, _, header, _ in graph if "dnnl" in header}
    while more := {file for file, _, header, _ in graph if f"src/{header}" in seeing} - seeing:
        seeing |= more
    assert seeing
    assert not [file for file in seeing if not file.startswith("src/cpu/")]


def test_nothing_outside_cuda_sees_its_headers():
    assert not [
        (file, header)
        for file, _, header, quoted in includes()
        if not quoted and header.startswith(("cuda", "cudnn", "cublas", "curand", "nccl", "nvtx"))
    ]


def test_only_the_plugin_sees_mpi():
    seeing = {file for file, _, header, _ in includes() if header == "mpi.h"}
    assert seeing == {"src/comm/mpi/plugin.c"}

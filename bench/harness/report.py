"""A suite's results, as a table, as JSON and as charts."""

import json
import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.numbers import Spread, figure
from harness.processes import printable

VERSION = 1
# The columns that tables show, with the size of the unit in the heading.
COLUMNS = {
    "mode": ("", 1),
    "times_coco": ("x COCO", 1),
    "replicas": ("replicas", 1),
    "objects": ("objects", 1),
    "file_bytes": ("file, MB", 1e6),
    "images_per_second": ("images/s", 1),
    "samples_per_second": ("samples/s", 1),
    "images_per_cpu_second": ("images per CPU second", 1),
    "step_seconds": ("step, s", 1),
    "seconds": ("seconds", 1),
    "cpu_seconds": ("CPU, s", 1),
    "data_wait": ("data wait, %", 0.01),
    "reduce_seconds": ("reduction, s", 1),
    "scaling_efficiency": ("scaling, %", 0.01),
    "ready_seconds": ("step 1 begins, s", 1),
    "first_step_seconds": ("step 1 ends, s", 1),
    "host_bytes": ("host, MB", 1e6),
    "proposal_bytes": ("proposals, MB", 1e6),
    "feature_bytes": ("features, MB", 1e6),
    "store_bytes": ("store, MB", 1e6),
    "device_bytes": ("device, MB", 1e6),
    "first_loss": ("first loss", 1),
    "later_loss": ("later loss", 1),
    "ap": ("AP", 1),
    "largest_difference": ("largest difference", 1),
}


@dataclass
class Section:
    name: str  # of its files
    title: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    findings: dict[str, float | Spread] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    charts: dict[str, str] = field(default_factory=dict)


def cell(value: Any, unit: float = 1) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    if isinstance(value, dict):
        median, low, high = (figure(value[key] / unit) for key in ("median", "low", "high"))
        return f"{median} ({low} to {high})" if len(value["values"]) > 1 else median
    return f"{value:,}" if isinstance(value, int) and unit == 1 else figure(value / unit)


def table(rows: list[dict[str, Any]]) -> list[str]:
    columns = [
        [heading, *(cell(row.get(key), unit) for row in rows)]
        for key, (heading, unit) in COLUMNS.items()
        if any(row.get(key) is not None for row in rows)
    ]
    for index, column in enumerate(columns):
        width = max(map(len, column))
        column[:] = [text.rjust(width) if index else text.ljust(width) for text in column]
        column.insert(1, "-" * (width - 1) + (":" if index else "-"))
    return [f"| {' | '.join(line)} |" for line in zip(*columns, strict=True)]


def markdown(section: Section) -> str:
    findings = [f"- {name}: {cell(value)}" for name, value in section.findings.items()]
    blocks = ["\n".join(table(section.rows)), "\n".join(findings), *section.notes]
    blocks += ["    FAILED: " + failure.replace("\n", "\n    ") for failure in section.failures]
    return printable("\n\n".join([f"## {section.title}", *filter(None, blocks)])) + "\n"


def finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def save(section: Section, out: Path, conditions: dict[str, Any]) -> None:
    """Replaces this section's files and leaves the others', so suites can run one at a time."""
    stored = {key: value for key, value in vars(section).items() if key != "charts"}
    stored = {"version": VERSION, "date": time.strftime("%F %R %Z"), **conditions, **stored}
    write(out / f"{section.name}.json", json.dumps(finite(stored), indent=1) + "\n")
    text = markdown(section)
    for name, chart in section.charts.items():
        write(out / f"{section.name}-{name}.svg", chart)
        text += f"\n![{name}]({section.name}-{name}.svg)\n"
    write(out / f"{section.name}.md", text)

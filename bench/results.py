"""The results of compare.py: their file, their Markdown table and their bar chart."""

import json
import math
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from xml.sax.saxutils import escape

FORMAT_VERSION = 1


@dataclass
class Row:
    """One step, timed on both sides. A side that failed has no time, and adds to the errors."""

    suite: str
    model: str
    batch: int
    precision: str = "bf16"
    mode: str = "compile"
    device: str = "cuda"
    wick_ms: float | None = None
    peer_ms: float | None = None
    wick_setup_s: float | None = None
    peer_setup_s: float | None = None
    errors: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.model}:{self.batch}, {self.precision}, {self.device}, {self.mode}"

    @property
    def speedup(self) -> float | None:
        return self.peer_ms / self.wick_ms if self.peer_ms and self.wick_ms else None


@dataclass
class Results:
    rows: list[Row]
    devices: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)

    def caption(self) -> str:
        parts = [*self.devices.values(), *(f"{k} {v}" for k, v in self.versions.items())]
        return "; ".join(parts)

    def suites(self) -> list[list[Row]]:
        names = dict.fromkeys(row.suite for row in self.rows)
        return [[row for row in self.rows if row.suite == name] for name in names]


def geometric_mean(rows: list[Row]) -> tuple[str, float | None]:
    """The mean speed-up, under a label that owns up to any missing rows."""
    speedups = [row.speedup for row in rows if row.speedup]
    partial = f" of {len(speedups)} of {len(rows)} rows" if len(speedups) < len(rows) else ""
    return f"Geometric mean{partial}", statistics.geometric_mean(speedups) if speedups else None


def show_ms(ms: float | None) -> str:
    return f"{ms:.{max(0, 2 - math.floor(math.log10(ms)))}f}" if ms else "n/a"


def show_speedup(speedup: float | None) -> str:
    return f"{speedup:.2f}x" if speedup else "n/a"


def table(results: Results) -> str:
    lines = [results.caption()]
    for rows in results.suites():
        lines += [
            "",
            "| Model | Batch | Precision | Device | PyTorch's mode | PyTorch, ms | Wick, ms "
            "| Speed-up |",
            "|---|---:|---|---|---|---:|---:|---:|",
        ]
        lines += [
            f"| {row.model} | {row.batch} | {row.precision} | {row.device} | {row.mode} "
            f"| {show_ms(row.peer_ms)} | {show_ms(row.wick_ms)} | {show_speedup(row.speedup)} |"
            for row in rows
        ]
        label, mean = geometric_mean(rows)
        lines.append(f"| **{label}** | | | | | | | **{show_speedup(mean)}** |")
    errors = [f"- {row.name}: {error}" for row in results.rows for error in row.errors]
    return "\n".join([*lines, "", *errors]).rstrip() + "\n"


def chart(results: Results) -> str:
    """A bar for each speed-up, against a line at PyTorch's speed."""
    width, left, span, top, pitch = 840, 260, 380, 76, 26
    bars: list[tuple[str, float | None, str, str]] = []
    for rows in results.suites():
        for row in rows:
            times = f"{show_ms(row.wick_ms)} vs {show_ms(row.peer_ms)} ms"
            color = "#0072b2" if (row.speedup or 0) >= 1 else "#d55e00"
            bars.append((row.name, row.speedup, times, color))
        bars.append((*geometric_mean(rows), "", "#444"))
    scale = span / max(1, *(speedup or 0 for _, speedup, _, _ in bars))
    bottom = top + pitch * len(bars)

    def text(x: float, y: int, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 12}" '
        f'viewBox="0 0 {width} {bottom + 12}" font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(12, 24, "Training step: Wick's speed-up", 'font-size="15" font-weight="bold"'),
        text(12, 43, results.caption()),
        text(left + scale, top - 8, "PyTorch", 'text-anchor="middle"'),
        text(width - 12, top - 8, "Wick vs PyTorch", 'text-anchor="end"'),
    ]
    for index, (label, speedup, times, color) in enumerate(bars):
        y = top + pitch * index
        length = scale * (speedup or 0)
        parts += [
            text(left - 8, y + 17, label, 'text-anchor="end"'),
            f'<rect x="{left}" y="{y + 4}" width="{length:.1f}" height="18" fill="{color}"/>',
            text(left + max(length, scale) + 6, y + 17, show_speedup(speedup)),
            text(width - 12, y + 17, times, 'text-anchor="end" fill="#666"'),
        ]
    line = f'd="M{left + scale:.0f} {top - 3}V{bottom}" stroke="#000" stroke-dasharray="4 3"'
    return "\n".join([*parts, f"<path {line}/>", "</svg>", ""])


def save(results: Results, folder: Path) -> None:
    record = json.dumps({"version": FORMAT_VERSION, **asdict(results)}, indent=1) + "\n"
    folder.mkdir(parents=True, exist_ok=True)
    for kind, contents in ("json", record), ("md", table(results)), ("svg", chart(results)):
        partial = folder / f"results.{kind}.partial"
        partial.write_text(contents, encoding="utf-8")
        partial.replace(folder / f"results.{kind}")


def load(path: Path) -> Results:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        if record["version"] != FORMAT_VERSION or not record["rows"]:
            raise ValueError(f"expected version {FORMAT_VERSION}, with rows")
        rows = [Row(**row) for row in record["rows"]]
        times = [ms for row in rows for ms in (row.wick_ms, row.peer_ms) if ms is not None]
        if not all(isinstance(ms, int | float) and 0 < ms < math.inf for ms in times):
            raise ValueError("times must be positive numbers")
        return Results(rows, record["devices"], record["versions"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a file of results: {error}") from error

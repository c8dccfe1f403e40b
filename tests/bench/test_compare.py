"""Runs bench/compare.py on the CPU, and checks its table, its files and its failures."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).resolve().parents[2]
WICK = Path(os.environ.get("WICK", ROOT / "build/wick")).resolve()


def compare(*words):
    command = [sys.executable, ROOT / "bench/compare.py", "--wick", WICK, *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_failed_row_loses_no_other(tmp_path):
    run = compare("nonesuch:2,cpu", "small-cnn:2,cpu", "--threads", "1", "--out", tmp_path)
    assert run.returncode == 1, run.stderr
    failed, timed = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [error.split(":")[0] for error in failed["errors"]] == ["PyTorch", "Wick"]
    speedup = timed["peer_ms"] / timed["wick_ms"]
    assert f"**Geometric mean of 1 of 2 rows** | | | | | | | **{speedup:.2f}x**" in run.stdout


def test_results_are_redrawn(tmp_path):
    rows = [
        {"suite": "s", "model": "a<b", "batch": 1, "wick_ms": 1.0, "peer_ms": peer_ms}
        for peer_ms in (2.0, 8.0)
    ]
    record = {"version": 1, "rows": rows, "devices": {"cuda": "A card"}, "versions": {}}
    (tmp_path / "saved.json").write_text(json.dumps(record))
    run = compare("--redraw", tmp_path / "saved.json")
    assert run.returncode == 0, run.stderr
    assert "| 8.00 | 1.00 | 8.00x |" in run.stdout
    assert "**4.00x**" in run.stdout
    bars = ElementTree.parse(tmp_path / "results.svg").findall("{*}rect[@x]")
    assert [float(bar.attrib["width"]) for bar in bars] == [95, 380, 190]


@pytest.mark.parametrize("word", ["vgg16", "vgg16:0", "vgg16:8,fast", "--redraw=missing.json"])
def test_bad_usage_exits_2(word):
    run = compare(word)
    assert run.returncode == 2
    assert word.split("=")[-1] in run.stderr

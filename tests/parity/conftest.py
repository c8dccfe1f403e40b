"""Finds the wick command ($WICK, or build/wick), and runs `wick trace` for the tests."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

WICK = Path(os.environ.get("WICK", Path(__file__).parents[2] / "build" / "wick")).resolve()
THREADS = 2  # the networks are small, and several workers may share the machine
torch.set_num_threads(THREADS)


def run_wick(*words):
    if not WICK.is_file():
        pytest.fail(f"{WICK} does not exist; build it, or set WICK", pytrace=False)
    command = [str(word) for word in (WICK, *words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, f"{' '.join(command)}: exit {result.returncode}\n{result.stderr}"
    return result.stdout


@pytest.fixture(scope="session")
def first_gpu():
    return json.loads(run_wick("devices", "--json").splitlines()[1])


@pytest.fixture(autouse=True)
def skip_without_gpu(request):
    if request.node.get_closest_marker("gpu"):
        gpu = request.getfixturevalue("first_gpu")
        if not gpu["available"]:
            pytest.skip(f"no GPU: {gpu['reason']}")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def wick():
    return run_wick


@pytest.fixture
def trace(tmp_path):
    """trace(model, state, images, labels, *flags) gives the saved tensors. The model is a shipped
    one's name, or a file's text."""

    def run(model, state, images, labels, *flags):
        weights, batch, saved = (tmp_path / f"{name}.safetensors" for name in ("w", "in", "out"))
        if "\n" in model:
            (tmp_path / "model.wick").write_text(model)
            model = tmp_path / "model.wick"
        save_file({name: value.contiguous() for name, value in state.items()}, weights)
        save_file({"input": images, "labels": labels}, batch)
        files = ("--weights", weights, "--input", batch, "--save", saved)
        run_wick("trace", model, *files, "--threads", THREADS, *flags)
        return load_file(saved)

    return run

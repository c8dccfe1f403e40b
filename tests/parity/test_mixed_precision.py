"""Below fp32, Wick's error is at most twice that of PyTorch's autocast on the same GPU.

An error is a random draw, so the ratio of two is steady only when each sums many roundings. Hence
the large batch, the several draws, and the comparison of groups of tensors and of each large one,
but not of each small one. tf32 is held to fp16's autocast, which has as many significant bits:
PyTorch's own tf32 mode is free to run these small layers in full fp32.
"""

from dataclasses import replace
from statistics import fmean, geometric_mean

import pytest
import torch
from networks import Network
from reference import OPTIMIZERS, TOLERANCE, Reference, change, errors, joined, relative_error
from torch.nn import functional

pytestmark = pytest.mark.gpu

AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16, "tf32": torch.float16}
BATCH = 128
DRAWS = 4
LARGE = 1000


@pytest.fixture(params=AUTOCAST)
def precision(request, skip_without_gpu):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU, so there is no autocast to compare with")
    return request.param


def first_step_errors(saved, exact):
    gradients = [name for name in exact if name.endswith(".grad")]
    each = errors(saved, exact)
    found = {name: each[name] for name in gradients if exact[name].numel() >= LARGE}
    found["logits"] = each["logits"]
    # This gives small tensors a voice. A gradient that is truly zero has no relative error.
    found["geometric mean over gradients"] = geometric_mean(
        each[name] for name in gradients if exact[name].norm() > 1e-9
    )
    statistics = [name for name in exact if ".running_" in name]
    for group, names in ("all gradients", gradients), ("all running statistics", statistics):
        found[group] = relative_error(joined(saved, names), joined(exact, names))
    return found


def assert_within_twice(ours, theirs):
    faults = [name for name in ours if ours[name] > 2 * theirs[name]]
    listing = "".join(
        f"\n  {name}: Wick {ours[name]:.2e}, autocast {theirs[name]:.2e}" for name in ours
    )
    assert not faults, f"over twice autocast's error in {', '.join(faults)}:{listing}"


def on_gpu(precision):
    return "--device", "cuda", "--precision", precision


def pooled(draws):
    return {name: fmean(draw[name] ** 2 for draw in draws) ** 0.5 for name in draws[0]}


@pytest.mark.parametrize("seed", [1, 2])
def test_logits_loss_gradients_and_statistics(trace, precision, seed):
    network = Network(seed)
    ours, theirs = [], []
    for _ in range(DRAWS):
        images, labels = network.batch(BATCH)
        actual = trace(network.text(), network.state, images, labels, *on_gpu(precision))
        exact = Reference(network, images, labels).trace()
        peer = Reference(network, images, labels, AUTOCAST[precision], "cuda").trace()
        ours.append(first_step_errors(actual, exact))
        theirs.append(first_step_errors(peer, exact))
        # The loss is a single number, so it is held to the logits, which are compared below.
        loss = functional.cross_entropy(actual["logits"].double(), labels)
        assert relative_error(actual["loss"], loss) < TOLERANCE
    assert_within_twice(pooled(ours), pooled(theirs))


@pytest.mark.parametrize("name", ["momentum-decay", "nesterov-clip", "adamw"])
def test_five_steps(trace, precision, name):
    # At the full rate, each step would magnify the last one's error by a random amount.
    optimizer = replace(OPTIMIZERS[name], lr=OPTIMIZERS[name].lr / 10)
    network = Network(len(name), norm_bias=optimizer.rule != "adamw")
    batch = network.batch(BATCH)
    flags = *on_gpu(precision), "--steps", 5, *optimizer.flags()
    actual = trace(network.text(), network.state, *batch, *flags)
    exact = change(network, Reference(network, *batch).trace(optimizer, 5))
    peer = Reference(network, *batch, AUTOCAST[precision], "cuda").trace(optimizer, 5)
    assert_within_twice(
        {"change of all weights": relative_error(change(network, actual), exact)},
        {"change of all weights": relative_error(change(network, peer), exact)},
    )


@torch.no_grad()
def test_inference(trace, precision):
    network = Network(7, dropout=0.5)
    batch = network.batch(BATCH)
    actual = trace(network.text(), network.state, *batch, *on_gpu(precision), "--eval")
    exact = {"logits": Reference(network, *batch).forward(training=False)["logits"]}
    peer = Reference(network, *batch, AUTOCAST[precision], "cuda").forward(training=False)
    assert_within_twice(errors(actual, exact), errors({"logits": peer["logits"].cpu()}, exact))

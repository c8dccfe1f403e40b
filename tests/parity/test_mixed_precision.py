"""Below fp32, Wick's error is at most twice that of PyTorch's autocast on the same GPU.

An error is a random draw, so the ratio of two is steady only when each sums many roundings. Hence
the large batch, and the comparison of whole groups of tensors and of each large one, but not of
each small one. tf32 is held to fp16's autocast, which has as many significant bits: PyTorch's own
tf32 mode often runs these small layers in full fp32.
"""

import pytest
import torch
from networks import Network
from reference import OPTIMIZERS, TOLERANCE, Reference, change, joined, relative_error
from torch.nn import functional

pytestmark = pytest.mark.gpu

AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16, "tf32": torch.float16}
BATCH = 128
LARGE = 1000


@pytest.fixture(autouse=True)
def need_torch_on_gpu(skip_without_gpu):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU, so there is no autocast to compare with")


def measures(network, saved, exact):
    """The vectors to compare, by name."""
    found = {"logits": saved["logits"]}
    gradients = [name for name in exact if name.endswith(".grad")]
    if not gradients:
        return found
    found |= {name: saved[name] for name in gradients if exact[name].numel() >= LARGE}
    found["all gradients"] = joined(saved, gradients)
    # Each at unit size, so that no small tensor can be wrong unseen. True zeros are left out.
    sizes = {name: exact[name].norm() for name in gradients if exact[name].norm() > 1e-9}
    scaled = {name: saved[name] / size for name, size in sizes.items()}
    found["all gradients, each scaled to 1"] = joined(scaled, sizes)
    found["all running statistics"] = joined(saved, [name for name in exact if ".running_" in name])
    if exact.keys() >= network.state.keys():
        found["change of all weights"] = change(network, saved)
    return found


def both_errors(network, actual, peer, exact):
    ours, theirs, truth = (measures(network, saved, exact) for saved in (actual, peer, exact))
    return {
        name: (relative_error(ours[name], value), relative_error(theirs[name], value))
        for name, value in truth.items()
    }


def assert_within_twice(network, actual, peer, exact, labels):
    pairs = both_errors(network, actual, peer, exact)
    listing = "".join(
        f"\n  {name}: Wick {ours:.2e}, autocast {theirs:.2e}{' <--' * (ours > 2 * theirs)}"
        for name, (ours, theirs) in pairs.items()
    )
    assert all(ours <= 2 * theirs for ours, theirs in pairs.values()), f"errors:{listing}"
    # The loss is a single draw, so it is held to the logits that were just checked.
    loss = functional.cross_entropy(actual["logits"].double(), labels)
    assert relative_error(actual["loss"], loss) < TOLERANCE


@pytest.mark.parametrize("precision", AUTOCAST)
@pytest.mark.parametrize("name", ["sgd", "momentum-decay", "nesterov-clip", "adamw"])
def test_gradients_and_five_steps(trace, precision, name):
    optimizer = OPTIMIZERS[name]
    network = Network(list(OPTIMIZERS).index(name), norm_bias=optimizer.rule != "adamw")
    images, labels = network.batch(BATCH)
    flags = "--device", "cuda", "--precision", precision, "--steps", 5, *optimizer.flags()
    actual = trace(network.text(), network.state, images, labels, *flags)
    exact = Reference(network, images, labels, device="cuda").trace(optimizer, 5)
    peer = Reference(network, images, labels, AUTOCAST[precision], "cuda").trace(optimizer, 5)
    assert_within_twice(network, actual, peer, exact, labels)


@pytest.mark.parametrize("precision", AUTOCAST)
@torch.no_grad()
def test_inference(trace, precision):
    network = Network(7, dropout=0.5)
    images, labels = network.batch(BATCH)
    flags = "--device", "cuda", "--precision", precision, "--eval"
    actual = trace(network.text(), network.state, images, labels, *flags)
    exact = Reference(network, images, labels).forward(training=False)
    peer = Reference(network, images, labels, AUTOCAST[precision], "cuda").forward(training=False)
    assert_within_twice(network, actual, {"logits": peer["logits"].cpu()}, exact, labels)

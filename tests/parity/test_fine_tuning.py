"""Pretrained weights from timm and torchvision: their logits, fine-tuning, and frozen layers."""

import json
import struct

import pytest
import torch
import torchvision
from reference import assert_close
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

REPOSITORY = "timm/resnet18.a1_in1k"


@pytest.fixture(scope="module")
def pretrained():
    """timm's model, and the path of its weights."""
    timm = pytest.importorskip("timm")
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(REPOSITORY, "config.json")
        path = hub.hf_hub_download(REPOSITORY, "model.safetensors")
    except OSError as error:
        pytest.skip(f"cannot download {REPOSITORY}: {error}")
    return timm.create_model(REPOSITORY.split("/")[1], checkpoint_path=path).eval(), path


def write_stripes(folder, count, side):
    """An IDX set of noisy stripes: across, down, or both."""
    labels = torch.arange(count) % 3
    wave = torch.sin(torch.arange(side) * 0.8 + 6.3 * torch.rand(count, 1))
    across = wave[:, :, None] * (labels != 1)[:, None, None]
    down = wave[:, None, :] * (labels != 0)[:, None, None]
    images = (128 + 45 * (across + down) + 10 * torch.randn(count, side, side)).clamp(0, 255)
    folder.mkdir()
    for name, values in ("images-idx3", images), ("labels-idx1", labels):
        header = struct.pack(f">{1 + values.dim()}I", 0x800 + values.dim(), *values.shape)
        (folder / f"train-{name}-ubyte").write_bytes(header + values.byte().numpy().tobytes())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_timm_weights_give_its_logits(pretrained, trace, device, dtype):
    torch.manual_seed(0)
    model, path = pretrained
    state = {k: v.to(dtype) if v.is_floating_point() else v for k, v in load_file(path).items()}
    images, labels = torch.randn(2, 3, 224, 224), torch.tensor([3, 999])
    flags = "--eval", "--device", device, "--precision", "fp32"
    actual = trace("resnet18", state, images, labels, *flags)["logits"]
    model.load_state_dict(state)
    with torch.no_grad():
        assert_close({"logits": actual}, {"logits": model(images)})


def test_timm_weights_fine_tune_and_load_in_torchvision(pretrained, wick, tmp_path, device):
    torch.manual_seed(0)
    model, path = pretrained
    write_stripes(tmp_path / "set", 300, 32)
    flags = f"--size 32 --epochs 3 --batch 30 --augment none --device {device} --threads 2 --json"
    files = "--data", tmp_path / "set", "--weights", path, "--out", tmp_path / "run"
    lines = wick("train", "resnet18", *files, "--freeze", "conv1,bn1,layer[123]", *flags.split())
    assert json.loads(lines.splitlines()[-1])["val_accuracy"] > 0.9

    before, after = load_file(path), load_file(tmp_path / "run" / "weights.safetensors")
    torchvision.models.resnet18(num_classes=3).load_state_dict(after, strict=True)
    for name in before:
        assert torch.equal(before[name], after[name]) != name.startswith(("layer4", "fc")), name
    counter = "layer4.0.bn1.num_batches_tracked"
    assert after[counter] == before[counter] + 27
    with safe_open(tmp_path / "run" / "weights.safetensors", "pt") as file:
        preprocessing = json.loads(file.metadata()["preprocessing"])
    for key in "mean", "std":
        assert preprocessing[key] == pytest.approx(model.pretrained_cfg[key])


def test_torchvision_weights_get_imagenet_normalisation(wick, tmp_path):
    write_stripes(tmp_path / "set", 30, 32)
    save_file(torchvision.models.resnet18().half().state_dict(), tmp_path / "w.safetensors")
    files = "--data", tmp_path / "set", "--weights", tmp_path / "w.safetensors"
    flags = "--size", 32, "--steps", 1, "--device", "cpu", "--threads", 2, "--std", 0.5
    wick("train", "resnet18", *files, *flags, "--out", tmp_path / "run")
    with safe_open(tmp_path / "run" / "weights.safetensors", "pt") as file:
        preprocessing = json.loads(file.metadata()["preprocessing"])
    assert preprocessing["mean"] == pytest.approx([0.485, 0.456, 0.406])
    assert preprocessing["std"] == [0.5] * 3


@pytest.mark.parametrize("frozen", ["1", "0,1", "4,5", "1,5,8"])
def test_gradients_pass_through_frozen_layers(trace, device, frozen):
    torch.manual_seed(0)
    text = (
        "input channels=3 height=8 width=8 classes=5\n"
        "0: conv out=8 kernel=3 bias=false\n1: batchnorm\nrelu\nmaxpool kernel=2\n"
        "4: conv out=8 kernel=2 bias=false\n5: batchnorm\nrelu\nflatten\n8: linear out=classes\n"
    )
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 2, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()),
        nn.Linear(32, 5),
    )
    images, labels = torch.randn(6, 3, 8, 8), torch.arange(6) % 5
    model(2 * images + 1)  # so that the running statistics are neither the batch's nor the first
    flags = "--freeze", frozen, "--device", device, "--precision", "fp32"
    actual = trace(text, model.state_dict(), images, labels, *flags)

    for index in frozen.split(","):
        model[int(index)].requires_grad_(False).eval()
    functional.cross_entropy(model.double()(images.double()), labels).backward()
    expected = {f"{k}.grad": v.grad for k, v in model.named_parameters() if v.requires_grad}
    assert {name for name in actual if name.endswith(".grad")} == expected.keys()
    expected |= {name: value for name, value in model.named_buffers() if "running" in name}
    assert_close({name: actual[name] for name in expected}, expected)

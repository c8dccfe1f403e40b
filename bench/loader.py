#!/usr/bin/env python3
"""Compares Wick's training from JPEG files with torchvision's loader alone.

    loader.py [--count N] [--photos FOLDER] [--model MODEL] [FLAGS FOR WICK TRAIN]

Both take random resized 224x224 crops and flips, on every core. Wick also trains the model
and scores it, and then does so on ten times the files, to show its peak memory on both.
The files are 500x375 and made here, unless --photos names class folders of your own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).resolve().parent
WIDTH, HEIGHT, CLASSES = 500, 375, 4


def write_jpeg(path: Path) -> None:
    """Noise that weakens at finer scales as a photograph's detail does, so that it compresses,
    and takes as long to decode, as one."""
    random = np.random.default_rng(int(path.stem))
    pixels = np.full((HEIGHT, WIDTH, 3), 128.0, np.float32)
    for grain, strength in ((64, 40), (16, 16), (4, 7), (2, 3)):
        size = (HEIGHT // grain, WIDTH // grain)
        noise = random.normal(0, strength, (*size, 1)) + random.normal(0, strength / 3, (*size, 3))
        layer = Image.fromarray((128 + noise).clip(0, 255).astype(np.uint8))
        pixels += np.asarray(layer.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)) - 128.0
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    image.save(path, quality=int(random.integers(90, 98)))


def make_photos(folder: Path, count: int) -> Path:
    for label in range(CLASSES):
        (folder / str(label)).mkdir(parents=True)
    with ProcessPoolExecutor() as pool:
        paths = [folder / str(i % CLASSES) / f"{i}.jpg" for i in range(count)]
        list(pool.map(write_jpeg, paths, chunksize=64))
    return folder


def link_set(files: list[Path], copies: int, folder: Path) -> Path:
    """Every file is trained on. One of each class stands in for a held-out split."""
    for number, file in enumerate(files * copies):
        for split in ("train", "val"):
            place = folder / split / file.parent.name
            if split == "train" or not place.exists():
                place.mkdir(parents=True, exist_ok=True)
                (place / f"{number}{file.suffix}").symlink_to(file)
    return folder


def train(command: list[str], data: Path, epochs: int) -> tuple[float, float]:
    """The seconds of the quickest epoch, and the process's peak MiB."""
    words = ["--data", str(data), "--out", f"{data}-run", "--epochs", str(epochs), "--json"]
    with subprocess.Popen([*command, *words], stdout=subprocess.PIPE, text=True) as child:
        seconds = [json.loads(line)["seconds"] for line in child.stdout or []]
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit("wick train failed")
    return min(seconds), usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--count", type=int, default=12800, help="how many files to make")
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--wick", default=str(HERE.parent / "build" / "wick"))
    args, flags = parser.parse_known_args()
    command = [args.wick, "train", args.model, "--augment", "crop,flip", "--batch", "256", *flags]
    with tempfile.TemporaryDirectory() as scratch:
        photos = args.photos or make_photos(Path(scratch, "photos"), args.count)
        files = sorted(photos.resolve().glob("*/*"))
        print(f"{len(files)} files of {np.mean([f.stat().st_size for f in files]) / 1e3:.0f} kB")
        peer = subprocess.check_output([sys.executable, HERE / "torch_loader.py", photos])
        theirs = json.loads(peer)["images_per_s"]
        print(f"torchvision's loader alone: {theirs} images/s", flush=True)
        for copies, epochs in ((1, 3), (10, 1)):
            data = link_set(files, copies, Path(scratch, f"times-{copies}"))
            seconds, peak = train(command, data, epochs)
            ours = copies * len(files) / seconds
            print(
                f"wick train {args.model} on {copies * len(files)} files: {ours:.0f} images/s "
                f"({ours / theirs:.2f}x), peak {peak:.0f} MiB on the host",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""Writes the features that the suite expects: PyTorch's, for the first test images.

usage: pytorch_features.py DATA_DIR WEIGHTS.safetensors
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional

IMAGES = 4


def inputs(data: Path) -> torch.Tensor:
    idx = gzip.decompress((data / "t10k-images-idx3-ubyte.gz").read_bytes())
    pixels = np.frombuffer(idx, np.uint8, IMAGES * 28 * 28, offset=16)
    grey = torch.tensor(pixels).reshape(IMAGES, 1, 28, 28) / 255
    doubled = grey.repeat_interleave(2, 2).repeat_interleave(2, 3)
    means = torch.tensor([0.485, 0.456, 0.406]).reshape(1, 3, 1, 1)
    deviations = torch.tensor([0.229, 0.224, 0.225]).reshape(1, 3, 1, 1)
    return (doubled - means) / deviations


def features(weights: dict[str, torch.Tensor], images: torch.Tensor) -> torch.Tensor:
    def unit(x: torch.Tensor, conv: str, norm: str, stride: int) -> torch.Tensor:
        kernel = weights[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        mean, variance, scale, shift = (
            weights[f"{norm}.{name}"]
            for name in ("running_mean", "running_var", "weight", "bias")
        )
        return functional.batch_norm(x, mean, variance, scale, shift)

    x = functional.max_pool2d(unit(images, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{layer}.{i}" for layer in range(1, 5) for i in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = unit(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        y = unit(y, f"{block}.conv2", f"{block}.bn2", 1)
        if stride == 2:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return x.mean((2, 3))


if __name__ == "__main__":
    data, weights = sys.argv[1:]
    expected = features(load_file(weights), inputs(Path(data)))
    np.savetxt(Path(__file__).with_suffix(".txt"), expected.numpy(), "%.6g")

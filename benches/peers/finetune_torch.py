"""The job of the `finetune` suite as a careful user of PyTorch writes it.

Without arguments, it reads one JSON request a line and answers each with one line. Given
Fashion-MNIST's folder and ResNet-18's weights, it prints the suite's `pytorch_features.txt`.
"""

import gzip
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

# LLVM's OpenMP spins for 200 ms after its work, on the cores that the next subject is timed on.
os.environ.setdefault("KMP_BLOCKTIME", "2")

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

SIDE = 28
REFERENCE_IMAGES = 4


def load(path: str) -> dict[str, Tensor]:
    """The f32 tensors of a safetensors file; the peers may count on NumPy and PyTorch alone."""
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    weights = {}
    for name, entry in json.loads(data[8:start]).items():
        if entry.get("dtype") == "F32":
            first, end = entry["data_offsets"]
            values = np.frombuffer(data[start + first : start + end], "<f4")
            weights[name] = torch.tensor(values).reshape(entry["shape"])
    return weights


class Backbone:
    """ResNet-18 up to its pooled features, channels last, with batch norm folded in."""

    def __init__(self, weights: dict[str, Tensor], device: str) -> None:
        self.convs: dict[str, tuple[Tensor, Tensor]] = {}
        for name, kernel in weights.items():
            if kernel.dim() == 4:
                conv = name.removesuffix(".weight")
                norm = conv.replace("conv", "bn").replace("sample.0", "sample.1")
                variance = weights[f"{norm}.running_var"]
                scale = weights[f"{norm}.weight"] * (variance + 1e-5).rsqrt()
                bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
                folded = kernel * scale.view(-1, 1, 1, 1)
                folded = folded.to(device, memory_format=torch.channels_last)
                self.convs[conv] = (folded, bias.to(device))
        self.means = torch.tensor([0.485, 0.456, 0.406], device=device)
        self.deviations = torch.tensor([0.229, 0.224, 0.225], device=device)

    def conv(self, x: Tensor, name: str, stride: int) -> Tensor:
        kernel, bias = self.convs[name]
        return functional.conv2d(x, kernel, bias, stride, kernel.shape[-1] // 2)

    def __call__(self, pixels: Tensor) -> Tensor:
        grey = pixels.reshape(-1, SIDE, SIDE, 1) / 255
        x = (grey - self.means) / self.deviations
        x = functional.interpolate(x.permute(0, 3, 1, 2), scale_factor=2.0)
        x = functional.max_pool2d(self.conv(x, "conv1", 2), 3, 2, 1).relu_()
        for block in (f"layer{layer}.{i}" for layer in range(1, 5) for i in range(2)):
            stride = 2 if f"{block}.downsample.0" in self.convs else 1
            y = self.conv(x, f"{block}.conv1", stride).relu_()
            y = self.conv(y, f"{block}.conv2", 1)
            if stride == 2:
                x = self.conv(x, f"{block}.downsample.0", stride)
            x = y.add_(x).relu_()
        return x.mean((2, 3))


def job(request: dict[str, Any]) -> tuple[int, float]:
    """The nanoseconds from the loaded files to the last score, and that score."""
    sizes, device = request["sizes"], request["device"]
    train, batch = sizes["train_images"], sizes["batch_size"]
    images = np.fromfile(request["images"], np.uint8).reshape(-1, SIDE * SIDE + 1)
    rows, weights = torch.from_numpy(images), load(request["weights"])

    start = time.perf_counter_ns()
    rows = rows.to(device)
    with torch.no_grad():
        backbone = Backbone(weights, device)
        features = torch.cat([backbone(part) for part in rows[:, :-1].split(batch)])
    labels = rows[:, -1].long()
    head = torch.nn.Linear(features.shape[1], 10, device=device)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.AdamW(
        head.parameters(),
        lr=request["lr"],
        weight_decay=request["weight_decay"],
        fused=True,
    )
    torch.manual_seed(sizes["seed"])
    accuracy = 0.0
    for _ in range(sizes["epochs"]):
        for picked in torch.randperm(train, device=device).split(batch):
            optimizer.zero_grad()
            functional.cross_entropy(head(features[picked]), labels[picked]).backward()
            optimizer.step()
        with torch.no_grad():
            guesses = head(features[train:]).argmax(1)
            accuracy = (guesses == labels[train:]).float().mean().item()
    return time.perf_counter_ns() - start, accuracy


def print_reference(data: str, weights: str) -> None:
    idx = gzip.decompress(Path(data, "t10k-images-idx3-ubyte.gz").read_bytes())
    pixels = np.frombuffer(idx, np.uint8, REFERENCE_IMAGES * SIDE * SIDE, offset=16)
    features = Backbone(load(weights), "cpu")(torch.tensor(pixels))
    np.savetxt(sys.stdout, features.numpy(), "%.6g")


def serve() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        answer: Any
        if request["do"] == "job":
            answer = job(request)
        else:
            torch.set_num_threads(request["threads"])
            answer = torch.cuda.is_available()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        print_reference(*sys.argv[1:])
    else:
        serve()

"""PyTorch's training step on the models of the `train-step` suite, one sample per request.

Reads one JSON request a line and answers each with one line. The weights and batches are those of
benches/src/suites/train/net.rs and shape.rs. For the `ranks` suite it runs under `mpirun`, where
every rank reads the requests and the first answers.
"""

import json
import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any

# LLVM's OpenMP spins for 200 ms after its work, on the cores that the next subject is timed on.
os.environ.setdefault("KMP_BLOCKTIME", "2")

import torch
from torch import distributed
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

STEPS_BEFORE_CAPTURE = 3
RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", "0"))
RANKS = int(os.environ.get("OMPI_COMM_WORLD_SIZE", "1"))


def pattern(salt: int, rows: int, columns: int) -> torch.Tensor:
    """Multiples of 1/64 in [-1, 1)."""
    index = torch.arange(rows * columns, dtype=torch.int64)
    mixed = ((index * 7919 + salt * 104_729 + 1) % 1_000_003) ** 2 % 65_521 % 128
    return (mixed / 64 - 1).reshape(rows, columns)


def parameter(salt: int, path: str, shape: list[int]) -> torch.Tensor:
    """A first value, with a matrix in PyTorch's layout."""
    if len(shape) == 1:
        return torch.full(shape, float(path.endswith("gamma")))
    if len(shape) == 4:
        inputs = math.prod(shape[1:])
        filters = (pattern(salt, shape[0], inputs) / inputs**0.5).reshape(shape)
        return filters.to(memory_format=torch.channels_last)
    return (pattern(salt, shape[0], shape[1]) / shape[0] ** 0.5).T.contiguous()


class Replica(torch.nn.Module):
    """A run's loss and trained weights, as the module that DDP needs."""

    def __init__(self, run: "Run") -> None:
        super().__init__()
        self.trained = torch.nn.ParameterList(run.trained)
        self.loss_of = run.loss_of

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.loss_of(x, labels)


class Run:
    """One model and its optimizer."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.device: str = request["device"]
        self.shape: dict[str, Any] = request["shape"]
        self.max_norm: float | None = request["max_norm"]
        self.mode: str = request["mode"]
        self.graphed = self.mode == "graphed"
        self.lora_scale: float = request["lora_scale"]
        self.weights = {
            each["path"]: torch.nn.Parameter(
                parameter(salt, each["path"], each["shape"]).to(self.device),
                requires_grad=each["trains"],
            )
            for salt, each in enumerate(request["parameters"])
        }
        self.trained = [each for each in self.weights.values() if each.requires_grad]
        self.statistics = [
            [torch.full([channels], start, device=self.device) for start in (0.0, 1.0)]
            for channels in self.shape["channels"]
        ]
        self.forward: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = (
            self.loss_of
        )
        if self.mode == "compiled":
            torch.compiler.reset()
            self.forward = torch.compile(self.loss_of, fullgraph=True, dynamic=False)
        elif self.mode == "ddp":
            self.forward = DistributedDataParallel(
                Replica(self), gradient_as_bucket_view=True, static_graph=True
            )
        self.optimizer = torch.optim.AdamW(
            self.trained,
            lr=request["lr"],
            weight_decay=request["weight_decay"],
            fused=True,
            capturable=self.graphed,
        )
        self.batches = [self.batch(index) for index in range(request["batches"])]
        self.inputs = [part.to(self.device, copy=True) for part in self.batches[0]]
        self.graph: torch.cuda.CUDAGraph | None = None
        self.loss = torch.zeros(())
        self.taken = 0

    def batch(self, index: int) -> list[torch.Tensor]:
        rows = torch.arange(self.shape["batch"])
        width = self.shape["widths"][0]
        columns = width * (width if self.shape["channels"] else self.shape["tokens"])
        labels = (rows + 3 * index) % self.shape["classes"]
        features = pattern(1000 + index, len(rows), columns)
        features[rows, labels % columns] += 1
        parts = [part.chunk(RANKS)[RANK] for part in (features, labels)]
        return [part.pin_memory() for part in parts] if self.device == "cuda" else parts

    def linear(self, x: torch.Tensor, path: str) -> torch.Tensor:
        y = functional.linear(
            x, self.weights[f"{path}.weight"], self.weights[f"{path}.bias"]
        )
        if not self.shape["lora"]:
            return y
        down, up = (self.weights[f"{path}.weight.lora.{name}"] for name in "ab")
        return y + functional.linear(functional.linear(x, down) * self.lora_scale, up)

    def drop(self, x: torch.Tensor) -> torch.Tensor:
        return functional.dropout(x, self.shape["dropout"])

    def convolve(self, x: torch.Tensor, index: int) -> torch.Tensor:
        x = functional.conv2d(x, self.weights[f"convs.{index}.weight"], padding=1)
        gain, bias = (self.weights[f"norms.{index}.{it}"] for it in ("gamma", "beta"))
        mean, variance = self.statistics[index]
        x = functional.batch_norm(x, mean, variance, gain, bias, training=True)
        return functional.max_pool2d(x.relu_(), 2)

    def norm(self, x: torch.Tensor, path: str) -> torch.Tensor:
        gain, bias = self.weights[f"{path}.gamma"], self.weights[f"{path}.beta"]
        return functional.layer_norm(x, gain.shape, gain, bias)

    def block(self, x: torch.Tensor, path: str) -> torch.Tensor:
        query, key, value = (
            self.linear(x, f"{path}.mha.{name}")
            .unflatten(2, (self.shape["heads"], -1))
            .transpose(1, 2)
            for name in ("query", "key", "value")
        )
        mixed = functional.scaled_dot_product_attention(
            query, key, value, dropout_p=self.shape["dropout"]
        )
        mixed = self.linear(mixed.transpose(1, 2).flatten(2), f"{path}.mha.output")
        x = self.norm(x + self.drop(mixed), f"{path}.norm_1")
        inner = functional.gelu(self.linear(x, f"{path}.pwff.linear_inner"))
        x = x + self.drop(self.linear(self.drop(inner), f"{path}.pwff.linear_outer"))
        return self.norm(x, f"{path}.norm_2")

    def loss_of(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.shape["channels"]:
            side = self.shape["widths"][0]
            x = x.view(-1, side, side, 1).permute(0, 3, 1, 2)
            for index in range(len(self.shape["channels"])):
                x = self.convolve(x, index)
            x = x.flatten(1)
        if self.shape["blocks"]:
            x = x.unflatten(1, (self.shape["tokens"], -1))
            for index in range(self.shape["blocks"]):
                x = self.block(x, f"encoder.layers.{index}")
            x = x.mean(1)
        elif self.shape["dropout"]:
            x = self.drop(x)
        for index in range(len(self.shape["widths"])):
            if index:
                x = functional.gelu(x) if self.shape["gelu"] else x.relu()
            x = self.linear(x, f"layers.{index}")
        return functional.cross_entropy(x, labels)

    def train(self, x: torch.Tensor, labels: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        if self.mode == "bf16":
            with torch.autocast(self.device, torch.bfloat16):
                loss = self.forward(x, labels)
        else:
            loss = self.forward(x, labels)
        loss.backward()
        if self.max_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.trained, self.max_norm, foreach=True)
        self.optimizer.step()
        self.loss = loss.detach()

    def replay(self, batch: list[torch.Tensor]) -> None:
        for buffer, part in zip(self.inputs, batch, strict=True):
            buffer.copy_(part, non_blocking=True)
        if self.taken < STEPS_BEFORE_CAPTURE:
            # A capture must be warmed up on a stream other than the default one.
            self.wait()
            with torch.cuda.stream(torch.cuda.Stream()):
                self.train(*self.inputs)
            self.wait()
            return
        if self.graph is None:
            self.graph = torch.cuda.CUDAGraph()
            self.optimizer.zero_grad()
            with torch.cuda.graph(self.graph):
                self.train(*self.inputs)
        self.graph.replay()

    def sample(self) -> tuple[int, float]:
        """The nanoseconds of one sample's steps, and the last loss."""
        self.wait()
        start = time.perf_counter_ns()
        for _ in range(self.shape["steps"]):
            batch = self.batches[self.taken % len(self.batches)]
            if self.graphed:
                self.replay(batch)
            else:
                self.train(*(part.to(self.device, non_blocking=True) for part in batch))
            self.taken += 1
        self.wait()
        nanos = time.perf_counter_ns() - start
        if self.mode == "ddp":
            distributed.all_reduce(self.loss)
        return nanos, self.loss.item() / RANKS

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()
        if self.mode == "ddp":
            distributed.barrier()


def main() -> None:
    torch.set_float32_matmul_precision(
        "high" if torch.cuda.is_available() else "highest"
    )
    runs: dict[str, Run] = {}
    for line in sys.stdin:
        request = json.loads(line)
        answer: Any = None
        if request["do"] == "sample":
            answer = runs[request["run"]].sample()
        elif request["do"] == "start":
            runs[request["run"]] = Run(request)
        elif request["do"] == "join":
            torch.set_num_threads(1)
            store = distributed.FileStore(request["file"], RANKS)
            distributed.init_process_group(
                "gloo", store=store, rank=RANK, world_size=RANKS
            )
        else:
            torch.set_num_threads(request["threads"])
            answer = torch.cuda.is_available()
        if RANK == 0:
            print(json.dumps(answer), flush=True)
    if distributed.is_initialized():
        runs.clear()
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()

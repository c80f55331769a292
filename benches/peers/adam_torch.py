"""PyTorch's AdamW on the problem of the `adam-step` suite, one step per request.

Reads one JSON request a line and answers each with one line. The weights and gradients are those of
benches/src/suites/adam/problem.rs.
"""

import json
import os
import sys
import time
from typing import Any

# LLVM's OpenMP spins for 200 ms after its work, on the cores that the next subject is timed on.
# Making the gradients wakes its threads again before each step.
os.environ.setdefault("KMP_BLOCKTIME", "2")

import torch

PERIOD = 61


def direction(elements: int, device: str) -> torch.Tensor:
    """The first weights, and the direction of every gradient."""
    return (torch.arange(elements, device=device) % PERIOD - 30.5) / 32


class Run:
    """One model and its optimizer."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.device: str = request["device"]
        self.direction = direction(request["elements"], self.device)
        self.params = [
            self.direction.clone().requires_grad_() for _ in range(request["tensors"])
        ]
        self.optimizer = torch.optim.AdamW(
            self.params,
            lr=request["lr"],
            weight_decay=request["weight_decay"],
            fused=True,
        )

    def step(self, scales: list[float]) -> int:
        """Makes the gradients by a backward pass, and times the step alone, in nanoseconds."""
        self.optimizer.zero_grad()
        terms = [
            (param * self.direction).sum() * scale
            for param, scale in zip(self.params, scales, strict=True)
        ]
        torch.stack(terms).sum().backward()
        self.wait()
        start = time.perf_counter_ns()
        self.optimizer.step()
        self.wait()
        return time.perf_counter_ns() - start

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def result(self) -> tuple[list[list[float]], int]:
        """The last weights of each tensor, and the size of the moments."""
        states = self.optimizer.state.values()
        moments = [state[key] for state in states for key in ("exp_avg", "exp_avg_sq")]
        tails = [param[-PERIOD:].tolist() for param in self.params]
        return tails, sum(moment.nbytes for moment in moments)


def main() -> None:
    runs: dict[str, Run] = {}
    for line in sys.stdin:
        request = json.loads(line)
        answer: Any = None
        match request["do"]:
            case "setup":
                torch.set_num_threads(request["threads"])
                answer = torch.cuda.is_available()
            case "start":
                runs[request["run"]] = Run(request)
            case "step":
                answer = runs[request["run"]].step(request["scales"])
            case "finish":
                answer = runs.pop(request["run"]).result()
            case other:
                raise ValueError(f"unknown request {other!r}")
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()

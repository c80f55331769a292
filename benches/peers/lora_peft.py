"""A LoRA step of transformers with PEFT, on the files that the `lora` suite wrote.

Reads one JSON request a line and answers each with one line.
"""

import contextlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

# The threads must be asleep by the time that the other subject is timed.
os.environ.setdefault("KMP_BLOCKTIME", "2")

import torch

PROCESS = Path("/proc/self")


def resident(key: str) -> int:
    """One of Linux's counts of this process's memory, in bytes."""
    status = (PROCESS / "status").read_text()
    return 1024 * int(status.split(f"{key}:")[1].split()[0])


class Run:
    """The adapted model, its optimizer and one batch."""

    def __init__(self, request: dict[str, Any]) -> None:
        from peft import PeftModel
        from transformers import LlamaForCausalLM

        torch.set_num_threads(request["threads"])
        self.before = resident("VmRSS") if PROCESS.exists() else None
        base = LlamaForCausalLM.from_pretrained(
            request["base"], dtype=torch.float32, attn_implementation="sdpa"
        )
        self.model = PeftModel.from_pretrained(
            base, request["adapter"], is_trainable=True
        ).train()
        trained = [each for each in self.model.parameters() if each.requires_grad]
        self.optimizer = torch.optim.AdamW(trained, lr=request["lr"], fused=True)
        self.tokens = torch.tensor(request["tokens"])
        try:
            (PROCESS / "clear_refs").write_text("5")
        except OSError:
            self.before = None

    def step(self) -> tuple[int, float]:
        """The nanoseconds of one step, and its loss."""
        start = time.perf_counter_ns()
        self.optimizer.zero_grad()
        loss = self.model(self.tokens, labels=self.tokens, use_cache=False).loss
        loss.backward()
        self.optimizer.step()
        return time.perf_counter_ns() - start, loss.item()

    def peak(self) -> int | None:
        """How far the process has grown in its steps, over its size before the model."""
        return None if self.before is None else resident("VmHWM") - self.before


def main() -> None:
    answers, run = sys.stdout, None
    # Whatever the libraries print is no answer.
    sys.stdout = sys.stderr
    for request in map(json.loads, sys.stdin):
        if run is None:
            with contextlib.suppress(ModuleNotFoundError):
                run = Run(request)
            answer: Any = run is not None
        else:
            answer = run.step() if request["do"] == "step" else run.peak()
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()

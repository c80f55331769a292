"""Prints the logits of a model's folder, under a PEFT adapter if a second folder is given."""

import json
import sys

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM


def logits(
    tokens: torch.Tensor, folder: str, adapter: str | None = None
) -> list[float]:
    # A merged model must come in f32 without being asked to.
    dtype = torch.float32 if adapter else "auto"
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, output_loading_info=True
    )
    assert not any(report.values()), report
    if adapter:
        model = PeftModel.from_pretrained(model, adapter)
    return model.eval()(tokens).logits.flatten().tolist()


tokens, jobs = json.loads(sys.argv[1])
print(json.dumps([logits(torch.tensor(tokens), *job) for job in jobs]))

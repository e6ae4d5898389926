"""Wrote the files beside it, with halquant 0.1 installed. No later version can."""

from pathlib import Path

import torch

import halquant.nn

SCHEMES = [
    ("PerTensor", {"bits": 6}),
    ("PerChannel", {}),
    ("PerChannel", {"bits": 3, "eps": 0.02}),
    ("PerGroup", {"group_size": 16}),
    ("PerGroup", {"bits": 8, "group_size": 8, "clip_val": 0.9, "eps": 1e-3}),
]


def trained(name, options, dtype):
    model = torch.nn.Sequential(torch.nn.Linear(32, 6, dtype=dtype))
    halquant.nn.swap_linears(model, getattr(halquant.nn, name)(**options))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(5):
        optimizer.zero_grad()
        model(torch.randn(4, 32, dtype=dtype)).square().mean().backward()
        optimizer.step()
    if name != "PerTensor":  # Training used to leave scales at or below eps.
        model[0].scale.data[:3, 0] = torch.tensor([-0.01, 0.0, model[0].scheme.eps])
    model.zero_grad()
    return model


torch.manual_seed(0)
cases = []
for name, options in SCHEMES:
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        model = trained(name, options, dtype)
        rounded = model[0].quantized_weight().detach()
        cases.append((name, options, model.state_dict(), rounded))
torch.save(cases, Path(__file__).with_name("state_dicts.pt"))
torch.save((model, rounded), Path(__file__).with_name("whole_model.pt"))

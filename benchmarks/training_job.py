"""One rank of a small PyTorch job over gloo. Its arguments are STEPS SLOW_RANK FROM_STEP DEVICE_MS.

The model and its all-reduce are real. The ranks outnumber the cores, so each step also sleeps, as a host does while
its GPU works. The slow rank's step is stretched to 1.2 times what it took.
"""

import random
import sys
import time

import torch
import torch.distributed as dist

import jobcast.ranks

JITTER, SLOWDOWN = 0.03, 1.2

steps, slow_rank, from_step, device_ms = map(int, sys.argv[1:])
dist.init_process_group("gloo")
model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(steps):
    with jobcast.ranks.step():
        began = time.perf_counter()
        optimizer.zero_grad()
        model(torch.randn(16, 32)).square().mean().backward()
        time.sleep(device_ms / 1000 * random.lognormvariate(0, JITTER))
        if dist.get_rank() == slow_rank and step >= from_step:
            time.sleep((SLOWDOWN - 1) * (time.perf_counter() - began))
    gradients = torch.cat([each.grad.flatten() for each in model.parameters()])
    dist.all_reduce(gradients)
    for each, summed in zip(model.parameters(), gradients.split([p.numel() for p in model.parameters()]), strict=True):
        each.grad = summed.view_as(each) / dist.get_world_size()
    optimizer.step()
dist.destroy_process_group()

"""The test device is a fair stand-in: it computes, loads, caches and runs out as PyTorch's devices do."""

import copy
import io
import threading

import pytest
import torch
from torch import nn

import labkit

pytestmark = pytest.mark.slow


def test_network_trains_as_on_the_cpu_and_loads_back(hostsim):
    device = hostsim()

    def train():
        first = nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2)
        )
        models, inputs, threads = (first, copy.deepcopy(first).to(device)), torch.randn(5, 3, 8, 8), []
        for model in models:
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
            loader = torch.utils.data.DataLoader(inputs, batch_size=5, pin_memory=True)
            for batch in [*loader] * 3:
                loss = model(batch.to(model[0].weight.device)).square().mean()
                loss.register_hook(lambda _: threads.append(threading.get_ident()))
                loss.backward()
                optimizer.step()
        torch.save(models[1].state_dict(), file := io.BytesIO())
        loaded = torch.load(io.BytesIO(file.getvalue()))
        assert {value.device.type for value in loaded.values()} == {device}
        torch.testing.assert_close({name: value.cpu() for name, value in loaded.items()}, first.state_dict())
        return len(set(threads))

    run = labkit.trial(train)
    assert run.value == 2, run.trace.error  # backward has a thread of its own


def test_it_runs_out_from_fragmentation(hostsim):
    device = hostsim()

    def fragment():
        torch.hostsim.set_per_process_memory_fraction(100e6 / torch.hostsim.settings.capacity)
        kept = [torch.empty(1_000_000, device=device) for _ in range(20)][::5]
        return kept, torch.empty(6_000_000, device=device)

    run = labkit.trial(fragment)
    assert run.outcome == "out-of-memory" and "MiB is reserved but unallocated" in run.trace.error

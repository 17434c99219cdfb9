"""Ten training steps, and the allocator's peak for each, measured without labkit.

Each builder takes a size, which is the batch size unless its name says "length", and returns a step.
"""

import itertools
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


@dataclass
class Step:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    batch: tuple[torch.Tensor, ...]
    loss: Callable[..., torch.Tensor]
    parts: int = 1

    def __call__(self) -> None:
        self.optimizer.zero_grad()
        for part in zip(*(tensor.chunk(self.parts) for tensor in self.batch), strict=True):
            self.loss(*part).backward()
        self.optimizer.step()


def _classifier(model: nn.Module, inputs: torch.Tensor, label_shape: tuple[int, ...], **options: int) -> Step:
    def loss(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())

    batch = inputs, torch.randint(10, label_shape)
    return Step(model, torch.optim.AdamW(model.parameters()), batch, loss, **options)


def mlp(size: int) -> Step:
    layers = [layer for _ in range(4) for layer in (nn.Linear(512, 512), nn.GELU())]
    return _classifier(nn.Sequential(*layers, nn.Linear(512, 10)), torch.randn(size, 512), (size,))


def conv_net(size: int) -> Step:
    pairs = itertools.pairwise((3, 32, 64, 128))
    layers = [
        layer for a, b in pairs for layer in (nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
    ]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 16, 10))
    return _classifier(model, torch.randn(size, 3, 32, 32), (size,))


class _Residual(nn.Sequential):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return functional.relu(inputs + super().forward(inputs))


def resnet(size: int) -> Step:
    def conv(before: int, after: int, stride: int = 1) -> nn.Module:
        return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after))

    stages = [
        nn.Sequential(conv(a, b, 2), _Residual(conv(b, b), nn.ReLU(inplace=True), conv(b, b)))
        for a, b in itertools.pairwise((3, 32, 64, 128))
    ]
    model = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))
    return _classifier(model, torch.randn(size, 3, 64, 64), (size,))


class _UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.SiLU())
        self.inner = nn.Sequential(nn.Conv2d(16, 64, 4, 2, 1), nn.SiLU(), nn.ConvTranspose2d(64, 16, 2, 2))
        self.last = nn.Conv2d(32, 10, 3, padding=1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        skipped = self.first(images)
        return self.last(torch.cat([skipped, self.inner(skipped)], 1)).movedim(1, -1)


def unet(size: int) -> Step:
    return _classifier(_UNet(), torch.randn(size, 3, 48, 48), (size, 48, 48))


class _Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase]) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(500, 128), nn.Linear(256, 500)
        self.core = kind(128, 256, num_layers=2, batch_first=True)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.core(self.embed(tokens))[0])


def lstm(size: int) -> Step:
    return _classifier(_Recurrent(nn.LSTM), torch.randint(500, (size, 40)), (size, 40))


def gru_by_length(size: int) -> Step:
    return _classifier(_Recurrent(nn.GRU), torch.randint(500, (16, size)), (16, size))


def _encoder_layers(count: int) -> list[nn.Module]:
    return [nn.TransformerEncoderLayer(128, 8, 512, batch_first=True) for _ in range(count)]


def transformer_by_length(size: int) -> Step:
    model = nn.Sequential(nn.Embedding(500, 128), *_encoder_layers(2), nn.Linear(128, 500))
    return _classifier(model, torch.randint(500, (4, size)), (4, size))


class _Checkpointed(nn.Sequential):
    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        for layer in self:
            hidden = checkpoint(layer, hidden, use_reentrant=False)
        return hidden


def checkpointed_transformer(size: int) -> Step:
    model = nn.Sequential(nn.Embedding(500, 128), _Checkpointed(*_encoder_layers(4)), nn.Linear(128, 500))
    return _classifier(model, torch.randint(500, (2 * size, 32)), (2 * size, 32), parts=2)


class _Autocast(nn.Sequential):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(inputs).float()


def autocast_mlp(size: int) -> Step:
    layers = [layer for _ in range(3) for layer in (nn.Linear(128, 128), nn.LayerNorm(128), nn.GELU())]
    return _classifier(_Autocast(*layers, nn.Linear(128, 10)), torch.randn(size, 16, 128), (size, 16))


def distilgpt2(size: int) -> Step:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()  # out of the mapped file, so that the allocator counts it

    def loss(tokens: torch.Tensor) -> torch.Tensor:
        return model(tokens, labels=tokens, use_cache=False).loss

    return Step(
        model, torch.optim.AdamW(model.parameters(), 1e-5), (torch.randint(50_000, (size, 16)),), loss
    )


ARCHITECTURES: dict[str, Callable[[int], Step]] = {
    build.__name__: build
    for build in (
        mlp,
        conv_net,
        resnet,
        unet,
        lstm,
        gru_by_length,
        transformer_by_length,
        checkpointed_transformer,
        autocast_mlp,
        distilgpt2,
    )
}


def allocator_peak(build: Callable[[int], Callable[[], object]], size: int) -> int:
    """The CPU allocator's highest running total in the second step, counted from the model's creation."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as run:
        torch.empty(1)  # the first event must give the total so far, and that of a mapped file does not
        step = build(size)
        step()
        with torch.profiler.record_function("second step"):
            step()
        del step
    with tempfile.TemporaryDirectory() as folder:
        run.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    start = next(event["ts"] for event in events if event.get("name") == "second step")
    memory = sorted((event for event in events if event.get("name") == "[memory]"), key=lambda e: e["ts"])
    earlier = memory[0]["args"]["Total Allocated"] - memory[0]["args"]["Bytes"]
    return max(event["args"]["Total Allocated"] for event in memory if event["ts"] >= start) - earlier

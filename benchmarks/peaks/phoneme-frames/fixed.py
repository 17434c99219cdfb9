import torch
from torch import nn

torch.set_num_threads(1)
device = torch.accelerator.current_accelerator()

MELS, HIDDEN, PHONES = 8, 128, 8


def utterances(count, length):
    frames = torch.randn(count * length, MELS)
    return frames.to(device), frames[:, :PHONES].argmax(1).to(device)


class Runner:
    def __init__(self):
        layers = [nn.Linear(MELS, HIDDEN), nn.Tanh()]
        for _ in range(2):
            layers += [nn.Linear(HIDDEN, HIDDEN), nn.Tanh()]
        self.model = nn.Sequential(*layers, nn.Linear(HIDDEN, PHONES)).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-3)

    def update(self):
        frames, phones = utterances(64, 1600)
        loss = nn.functional.cross_entropy(self.model(frames), phones)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()

    @torch.no_grad()
    def evaluate(self):
        held_out, phones = utterances(120, 1600)
        return (self.model(held_out).argmax(1) == phones).float().mean().item()

    def run(self, steps, eval_every):
        for step in range(1, steps + 1):
            print(f"step {step} loss {self.update():.4f}")
            if step % eval_every == 0:
                print(f"step {step} accuracy {self.evaluate():.3f}")
                torch.accelerator.empty_cache()


if __name__ == "__main__":
    Runner().run(steps=8, eval_every=4)

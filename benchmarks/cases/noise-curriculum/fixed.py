import torch
from glyphs import CLASSES, PIXELS, Glyphs
from torch import nn
from torch.utils.data import DataLoader


class Stage:
    def __init__(self, noise):
        self.noise = noise
        self.loss = float("nan")
        self.loader = DataLoader(
            Glyphs(1280, noise),
            batch_size=32,
            shuffle=True,
            num_workers=2,
        )

    def run(self, model, optimizer, epochs=2):
        for _ in range(epochs):
            for images, labels in self.loader:
                loss = nn.functional.cross_entropy(model(images), labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        self.loss = loss.item()


class Curriculum:
    def __init__(self, levels):
        self.levels = levels
        self.completed = []

    def __iter__(self):
        for noise in self.levels:
            stage = Stage(noise)
            yield stage
            self.completed.append(stage)

    def table(self):
        return "\n".join(f"noise {stage.noise:.1f} loss {stage.loss:.3f}" for stage in self.completed)


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(PIXELS, 384), nn.ReLU(), nn.Linear(384, CLASSES))
    optimizer = torch.optim.Adam(model.parameters())
    curriculum = Curriculum([0.5 * level for level in range(1, 13)])
    for stage in curriculum:
        stage.run(model, optimizer)
    print(curriculum.table())


if __name__ == "__main__":
    main()

import torch
from poutyne import Model, ModelCheckpoint
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5000, 32)
        self.rnn = nn.GRU(32, 64, batch_first=True)
        self.out = nn.Linear(64, 4)

    def forward(self, tokens):
        return self.out(self.rnn(self.embed(tokens))[1][0])


def main():
    tokens = torch.randint(5000, (2304, 24))
    topics = tokens[:, -1] % 4
    model = Model(Classifier(), "adam", "cross_entropy", batch_metrics=["accuracy"])
    model.fit(
        tokens[:2048],
        topics[:2048],
        validation_data=(tokens[2048:], topics[2048:]),
        batch_size=64,
        epochs=12,
        callbacks=[ModelCheckpoint("last.ckpt")],
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()

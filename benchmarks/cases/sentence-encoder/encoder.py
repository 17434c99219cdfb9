import torch
from torch import nn

VOCABULARY = 500
LENGTH = 64


class Encoder(nn.Module):
    def __init__(self, width=96, classes=4):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Parameter(torch.zeros(LENGTH, width))
        self.block = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0.0, batch_first=True)
        self.head = nn.Linear(width, classes)

    def forward(self, tokens):
        hidden = self.block(self.tokens(tokens) + self.positions)
        pooled = hidden[:, 0]
        return {"logits": self.head(pooled), "pooled": pooled}

from torch import nn


class CharModel(nn.Module):
    def __init__(self, symbols, width):
        super().__init__()
        self.embed = nn.Embedding(symbols, 32)
        self.cell = nn.GRUCell(32, width)
        self.head = nn.Linear(width, symbols)
        self.state = None

    def forward(self, symbols):
        self.state = self.cell(self.embed(symbols), self.state)
        return self.head(self.state)

    def truncate(self):
        self.state = self.state.detach()

import torch
from torch import nn

torch.set_num_threads(1)
device = torch.accelerator.current_accelerator()

WINDOW = 7 * 24 * 12
METERS = 64
HIDDEN = 128


class GatedCell(nn.Module):
    def __init__(self, inputs, hidden):
        super().__init__()
        self.gates = nn.Linear(inputs + hidden, 2 * hidden)
        self.candidate = nn.Linear(inputs + hidden, hidden)

    def forward(self, x, state):
        reset, update = self.gates(torch.cat([x, state], 1)).sigmoid().chunk(2, 1)
        proposal = self.candidate(torch.cat([x, reset * state], 1)).tanh()
        return torch.lerp(state, proposal, update)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = GatedCell(6, HIDDEN)
        self.readout = nn.Linear(HIDDEN, 1)

    def forward(self, readings, state):
        forecasts = []
        for reading in readings:
            state = self.cell(reading, state)
            forecasts.append(self.readout(state))
        return torch.stack(forecasts), state


model = Forecaster().to(device)
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-3)
for week in range(2):
    series = torch.randn(WINDOW + 1, METERS, 6).to(device)
    inputs, targets = series[:-1], series[1:, :, :1]
    state = torch.zeros(METERS, HIDDEN, device=device)
    predicted, state = model(inputs, state)
    loss = (predicted - targets).abs().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"week {week} mae {loss.item():.4f}")

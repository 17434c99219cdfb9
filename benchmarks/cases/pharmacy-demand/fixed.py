import torch
from runlog import get_logger
from torch import nn

STEPS = 700
HISTORY, HORIZON = 56, 84

log = get_logger("demand", trace_path="trace.log")


def sales(count):
    days = torch.arange(HISTORY + HORIZON)
    rate = torch.rand(count, 1) * 4 * (1.2 + torch.sin(days * 0.8976 + torch.rand(count, 1) * 6))
    return (rate * 2 * torch.rand_like(rate)).round().split([HISTORY, HORIZON], dim=1)


def main():
    model = nn.Sequential(nn.Linear(HISTORY, 64), nn.ReLU(), nn.Linear(64, HORIZON))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step in range(STEPS):
        past, future = sales(1024)
        log_rate = model(past.log1p())
        loss = nn.functional.poisson_nll_loss(log_rate, future)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        residual = (log_rate.detach().exp() - future).numpy()
        log.debug("step %d bias %.3f", step, residual.mean(), extra={"residual": residual})
        if step % 100 == 0:
            log.info("step %d loss %.4f", step, loss.item())


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()

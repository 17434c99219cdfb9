import pyro
import torch
from pyro.distributions import Bernoulli, HalfNormal, Normal
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoNormal


def model(features, groups, outcome):
    weights = pyro.sample("weights", Normal(0.0, 1.0).expand([50]).to_event(1))
    spread = pyro.sample("spread", HalfNormal(1.0))
    offsets = pyro.sample("offsets", Normal(0.0, spread).expand([200]).to_event(1))
    with pyro.plate("rows", len(features), subsample_size=512) as rows:
        logits = features[rows] @ weights + offsets[groups[rows]]
        pyro.sample("outcome", Bernoulli(logits=logits), obs=outcome[rows])


def main():
    features = torch.randn(20_000, 50)
    groups = torch.randint(200, (20_000,))
    outcome = torch.bernoulli(features[:, :5].sum(1).sigmoid())
    svi = SVI(model, AutoNormal(model), pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
    for step in range(600):
        loss = svi.step(features, groups, outcome)
        if step % 100 == 0:
            print(f"step {step} loss {loss:.0f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    main()

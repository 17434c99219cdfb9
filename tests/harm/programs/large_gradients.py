"""torch frees a large gradient without the GIL. Whoever reads `.grad` meanwhile crashes."""

import torch
from scaffold import job

# As locals of a function, these did not crash a census that reads without care.
parameters, kept = torch.nn.ParameterList([torch.empty(200_000_000)]), []

if __name__ == "__main__":
    with job():
        for _ in range(8):
            parameters[0].grad = torch.ones_like(parameters[0])
            parameters.zero_grad()
            kept.append(torch.ones(5_000_000))
        print(len(kept), parameters[0].grad)

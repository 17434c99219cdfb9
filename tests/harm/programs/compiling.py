"""torch.compile after eager calls finds the same graphs, breaks as often and recompiles as often."""

import torch
from scaffold import digest, job, work
from torch import nn
from torch._dynamo.utils import counters

kept = []


class Doubled(nn.Linear):
    def __call__(self, inputs):
        return 2 * super().__call__(inputs)


def check(name, function, *arguments, **options):
    graphs = []

    def backend(graph, _):
        graphs.append(len(graph.graph.nodes))
        kept.extend(work() for _ in range(10))  # a real compiler takes its time
        return graph

    torch.compiler.reset()
    counters.clear()
    compiled = torch.compile(function, backend=backend, **options)
    function(*arguments)
    compiled(*arguments)
    first = len(graphs)
    for _ in range(10):
        function(*arguments)
        kept.append(work())
        compiled(*arguments)
    breaks = sum(counters["graph_break"].values())
    print(name, "graphs:", graphs, "breaks:", breaks, "recompiles:", len(graphs) - first)


def main():
    torch.manual_seed(0)
    model, inputs = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), Doubled(8, 1)), torch.randn(4, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def train():
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    check("model", model, inputs, fullgraph=True)
    check("own __call__", model[2], inputs, fullgraph=True)
    check("train step", train)
    check("optimizer", optimizer.step)
    print(digest(model.parameters()))


if __name__ == "__main__":
    with job():
        main()

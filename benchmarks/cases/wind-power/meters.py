from collections import defaultdict
from dataclasses import dataclass


@dataclass
class Average:
    total: float = 0.0
    count: int = 0

    def update(self, value):
        self.total = self.total + value
        self.count += 1


class Scoreboard:
    def __init__(self):
        self.meters = defaultdict(Average)

    def log(self, epoch, **values):
        for name, value in values.items():
            self.meters[name, epoch].update(value)

    def mean(self, name, epoch):
        meter = self.meters[name, epoch]
        return meter.total / meter.count

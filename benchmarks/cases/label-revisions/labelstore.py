import threading
import time

import numpy as np


class LabelStore:
    def __init__(self, labels):
        self.labels = np.array(labels)
        self.revision = 0
        self.guard = threading.Lock()

    def lookup(self, index):
        with self.guard:
            return int(self.labels[index])

    def refresh(self, source):
        started = threading.Event()

        def apply():
            with self.guard:
                started.set()
                for rows, values in source.pages():
                    self.labels[rows] = values
                self.revision += 1

        thread = threading.Thread(target=apply, daemon=True)
        thread.start()
        started.wait()
        return thread


class Corrections:
    def __init__(self, labels, latency=0.15):
        self.labels = labels
        self.latency = latency

    def pages(self):
        for rows in np.array_split(np.arange(len(self.labels)), 10):
            time.sleep(self.latency)
            yield rows, self.labels[rows]

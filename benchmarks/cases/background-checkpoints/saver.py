import copy
import queue
import threading
import time

import torch


class Saver:
    def __init__(self, path):
        self.path = path
        self.pending = queue.Queue(maxsize=2)
        self.writing = threading.Lock()
        self.thread = threading.Thread(target=self.drain, daemon=True)
        self.thread.start()

    def submit(self, **parts):
        self.pending.put({name: copy.deepcopy(part.state_dict()) for name, part in parts.items()})

    def drain(self):
        while (snapshot := self.pending.get()) is not None:
            with self.writing:
                time.sleep(0.4)
                torch.save(snapshot, self.path)
            del snapshot

    def close(self):
        self.pending.put(None)
        self.thread.join()

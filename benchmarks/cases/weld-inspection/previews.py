import queue
import threading
from pathlib import Path

from PIL import Image


class PreviewWriter(threading.Thread):
    def __init__(self, folder, backlog=0):
        super().__init__(daemon=True)
        self.folder = Path(folder)
        self.pending = queue.Queue(backlog)
        self.stopping = threading.Event()

    def submit(self, step, images):
        if not self.pending.full():
            self.pending.put((step, images))

    def run(self):
        while not self.stopping.wait(0.25):
            if not self.pending.empty():
                step, images = self.pending.get()
                Image.fromarray((images[0, 0] * 255).astype("uint8")).save(self.folder / f"{step}.png")

    def close(self):
        self.stopping.set()
        self.join()

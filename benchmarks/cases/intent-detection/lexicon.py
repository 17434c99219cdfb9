import threading
import time


class Vocabulary:
    def __init__(self, size):
        self.guard = threading.Lock()
        self.ids = {f"w{i}": i for i in range(size)}

    def encode(self, words):
        with self.guard:
            return [self.ids.get(word, 0) for word in words]

    def refresh(self):
        started = threading.Event()

        def download():
            with self.guard:
                started.set()
                time.sleep(0.8)
                self.ids = dict(sorted(self.ids.items()))

        thread = threading.Thread(target=download)
        thread.start()
        started.wait()
        return thread

import queue
import threading


def prefetch(items, depth):
    ready = queue.Queue(depth)

    def fill():
        for item in items:
            ready.put(item)
        ready.put(None)

    threading.Thread(target=fill, daemon=True).start()
    while (item := ready.get()) is not None:
        yield item

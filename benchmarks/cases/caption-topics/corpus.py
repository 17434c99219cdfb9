import random
import zlib

TOPICS = 12
BUCKETS = 4096


def read_annotations(count, seed=0):
    rng = random.Random(seed)
    words = [f"word{i}" for i in range(TOPICS * 100)]
    for number in range(count):
        topic = number % TOPICS
        yield {
            "image": f"images/train/{number:012d}.jpg",
            "caption": " ".join(rng.choices(words[topic * 100 : topic * 100 + 100], k=8)),
            "topic": topic,
        }


def encode(text):
    return [zlib.crc32(word.encode()) % BUCKETS for word in text.split()]

"""What paths add to the ranks of one node together: a copy for each rank, against one for all."""

import argparse
import multiprocessing
import os
import socket
import sys
import tempfile
from collections.abc import Iterator

from torch import distributed

from labkit import SharedList
from labkit.system.memory import read_memory

WAYS = {
    "a `list` a rank": lambda paths: list(paths()),
    "a `SharedList` a rank": lambda paths: SharedList(paths()),
    "`SharedList.per_node`": SharedList.per_node,
}


def added_bytes(rank: int, ranks: int, way: str, count: int, meeting: str) -> int:
    def paths() -> Iterator[str]:
        return (f"/data/train/n{index % 1000:08}/image_{index:08}.JPEG" for index in range(count))

    def share() -> int:
        distributed.barrier()
        reading = read_memory(os.getpid())
        distributed.barrier()
        return reading.share

    distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=ranks)
    before, items = share(), WAYS[way](paths)
    if sum(map(len, items)) != count * len(items[0]):
        raise RuntimeError("A rank did not read every path.")
    added = share() - before
    distributed.destroy_process_group()
    return added


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", type=int, default=2_000_000)
    parser.add_argument("--ranks", type=int, default=2)
    options = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]  # loopback
    totals = {}
    for way in WAYS:
        with (
            tempfile.TemporaryDirectory() as folder,
            multiprocessing.get_context("spawn").Pool(options.ranks) as pool,
        ):
            tasks = [
                (rank, options.ranks, way, options.paths, f"{folder}/store") for rank in range(options.ranks)
            ]
            totals[way] = sum(pool.starmap(added_bytes, tasks, chunksize=1))
    _, each, once = totals.values()
    print("| paths kept as | all ranks together (MB) | ratio |\n| --- | ---: | ---: |")
    for way, total in totals.items():
        print(f"| {way} | {total / 1e6:.0f} | {total / once:.1f}× |")
    return int(once > 1.2 * each / options.ranks)


if __name__ == "__main__":
    sys.exit(main())

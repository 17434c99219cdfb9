"""OpenCV in forked workers, each case after the parent has started OpenCV's thread pool."""

import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

SOURCE = """
    import multiprocessing, pathlib, sys
    import cv2, numpy as np, psutil
    from torch.utils.data import DataLoader
    from labkit import ImageFolder, opencv_worker_init
    from labkit.course.threads import wait_for_idle_threads

    root = pathlib.Path(sys.argv[1])
    photo = np.zeros((1024, 1024, 3), np.uint8)
    (root / "cat").mkdir(parents=True)
    cv2.imwrite(str(root / "cat" / "1.jpg"), photo)

    def shrink(image):
        return cv2.resize(np.asarray(image), (513, 513)).shape[0], cv2.getNumThreads()

    def two_threads(_):
        cv2.setNumThreads(2)

    def waits_on_a_futex(thread_id):
        return "futex" in pathlib.Path(f"/proc/{thread_id}/wchan").read_text()

    def outcome(decoder, worker_init_fn):
        dataset = ImageFolder(root, shrink, decoder=decoder)
        loader = DataLoader(
            dataset, None, num_workers=1, worker_init_fn=worker_init_fn,
            multiprocessing_context="fork", timeout=1,
        )
        batches = iter(loader)
        [worker] = multiprocessing.active_children()
        stuck_for = 0
        while stuck_for < 3:
            try:
                (side, threads), _ = next(batches)
                return f"{side}px/{threads}"
            except RuntimeError as error:
                assert "timed out" in str(error), error
                # With no other thread to wake it, the wait cannot end.
                alone = psutil.Process(worker.pid).num_threads() == 1
                stuck_for = stuck_for + 1 if alone and waits_on_a_futex(worker.pid) else 0
        return "deadlock"

    others = {thread.id for thread in psutil.Process().threads()}
    cv2.setNumThreads(4)
    shrink(ImageFolder(root, decoder="opencv")[0][0])
    pool = {thread.id for thread in psutil.Process().threads()} - others
    wait_for_idle_threads()

    results = [len(pool), cv2.getNumThreads()]
    results.append(outcome("pillow", opencv_worker_init))
    results.append(outcome("opencv", None))
    results.append(outcome("opencv", two_threads))
    print(*results, outcome("pillow", two_threads), flush=True)
    input()
"""


@pytest.mark.timeout(180)
def test_workers_finish_where_the_control_deadlocks(start_script, tmp_path):
    line = start_script(SOURCE, tmp_path / "photos").stdout.readline()
    pool, parent_threads, with_init, with_decoder, with_decoder_and_threads, control = line.split()
    assert (pool, parent_threads) == ("3", "4")
    assert control == "deadlock"
    assert with_init == with_decoder == with_decoder_and_threads == "513px/1"

"""Keeps OpenCV from deadlocking in DataLoader workers."""


def opencv_worker_init(worker_id: int = 0) -> None:
    """Make OpenCV run on the calling thread only. Pass it as a DataLoader's `worker_init_fn`.

    A forked worker inherits OpenCV's thread pool but not the pool's threads, and waits forever
    when it resizes the pool. Zero bypasses the pool; `cv2.setNumThreads(1)` resizes it, and hangs.
    """
    import cv2

    cv2.setNumThreads(0)
    cv2.ocl.setUseOpenCL(False)  # an OpenCL context does not survive a fork either

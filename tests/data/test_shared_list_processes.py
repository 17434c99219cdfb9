import pickle
import sys

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

WORKER_MEMORY = """
    import sys
    import psutil
    from torch.utils.data import DataLoader
    from labkit import SharedList

    class Reader:
        def __init__(self, paths):
            self.paths = paths
        def __len__(self):
            return 1
        def __getitem__(self, _):
            return sum(map(len, self.paths)), psutil.Process().memory_full_info().uss

    def private_bytes(paths):
        # One worker: a page is then private unless the builder maps it too.
        loader = DataLoader(Reader(paths), None, num_workers=1, multiprocessing_context=sys.argv[1])
        [(characters, private)] = loader
        assert characters == 300 * len(paths)
        return private

    if __name__ == "__main__":
        paths = [f"{index:0300}" for index in range(400_000)]
        control = private_bytes([])
        print(private_bytes(SharedList(paths)) - control, private_bytes(paths) - control)
"""


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["fork", "spawn", "forkserver"])
def test_a_worker_copies_a_list_but_not_a_shared_list(run_script, start_method):
    shared, plain = map(int, run_script(WORKER_MEMORY, start_method))
    assert plain > 80e6
    assert shared < plain / 3


@pytest.mark.parametrize("start_method", ["spawn", "forkserver"])
def test_a_new_process_gets_a_handle_however_the_list_is_wrapped(run_script, start_method):
    source = """
        import multiprocessing, pickle, sys
        from labkit import SharedList

        class Wrapped:
            def __init__(self, paths):
                self.paths = paths
            def __reduce__(self):
                # The same list for a second time, and one that lives only during pickling.
                pickled = pickle.dumps([self.paths, self.paths[1:]])
                print(len(pickled), flush=True)
                return pickle.loads, (pickled,)

        def read(paths, wrapped, queue):
            print(paths[-1], wrapped[0][0], wrapped[1][0], queue.get()[2])

        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            paths, queue = SharedList(map(str, range(50_000))), context.Queue()
            child = context.Process(target=read, args=(paths, Wrapped(paths), queue))
            child.start()
            queue.put(paths)
            child.join()
            queue.cancel_join_thread()
    """
    size, *read = run_script(source, start_method)
    assert int(size) < 1000
    assert read == ["49999", "0", "1", "2"]


def test_a_pickle_outlives_its_builder_and_carries_its_classes(run_script, tmp_path):
    source = """
        import collections, pathlib, sys
        import cloudpickle
        from labkit import SharedList

        Sample = collections.namedtuple("Sample", "path label")
        samples = SharedList(Sample(f"{index}.jpg", index) for index in range(5000))
        pathlib.Path(sys.argv[1]).write_bytes(cloudpickle.dumps(samples))
    """
    run_script(source, tmp_path / "saved")
    samples = pickle.loads((tmp_path / "saved").read_bytes())
    assert (len(samples), samples[-1].path) == (5000, "4999.jpg")


@linux_only
def test_the_buffer_is_in_no_folder_so_a_kill_leaves_nothing(start_script, scratch):
    source = """
        import psutil
        from labkit import SharedList

        paths = SharedList(map(str, range(50_000)))
        print([m.path for m in psutil.Process().memory_maps() if "memfd" in m.path], flush=True)
        input()
    """
    builder = start_script(source)
    assert "/memfd:labkit" in builder.stdout.readline()  # hence not limited by /dev/shm
    builder.kill()
    builder.communicate()
    assert list(scratch.iterdir()) == []


def test_a_nameless_file_serves_where_there_is_no_memfd(run_script, scratch):
    source = """
        import os, tempfile
        from labkit import SharedList
        from labkit.data import _descriptors, _shared_bytes

        _shared_bytes.open_nameless_memory = _descriptors.open_nameless_file
        paths = SharedList(map(str, range(50_000)))
        print(paths[-1], os.listdir(tempfile.gettempdir()))
    """
    assert run_script(source) == ["49999", "[]"]


@linux_only
def test_building_peaks_near_the_final_size(run_script):
    source = """
        import pathlib
        from labkit import SharedList

        def peak():
            status = pathlib.Path("/proc/self/status").read_text()
            return 1024 * int(status.partition("VmHWM:")[2].split()[0])

        before = peak()
        paths = SharedList(f"{index:060}" for index in range(400_000))
        print((peak() - before) / paths.nbytes)
    """
    assert 0.5 < float(run_script(source)[0]) < 1.5

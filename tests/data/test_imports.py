import pytest

HEAVY = {"IPython", "ipykernel", "ipywidgets", "jupyterlab", "matplotlib", "pandas", "torchvision", "cv2"}


@pytest.mark.slow
def test_the_datasets_stand_alone(run_script):
    source = """
        import sys
        from labkit import Hdf5Dataset, ImageFolder, RecordStore, SharedList, TensorSpool
        from labkit import opencv_worker_init, pack
        print(*sys.modules)
    """
    modules = run_script(source)
    assert not HEAVY & {name.partition(".")[0] for name in modules}
    assert {name.split(".")[1] for name in modules if name.startswith("labkit.")} == {"data", "model"}


def test_shared_list_needs_only_the_standard_library(run_script):
    modules = run_script("import sys; from labkit import SharedList; SharedList([1]); print(*sys.modules)")
    assert "labkit.data.shared_list" in modules
    assert not {"torch", "numpy"} & set(modules)

# The conda route, with torchvision. From the repository root:
#   conda env create -f environment.yml && conda activate labkit && jupyter lab notebooks
name: labkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pytorch-cpu>=2.6
  - torchvision
  - cloudpickle>=3.0
  - h5py>=3.10
  - ipykernel>=6.17,!=7.0.*
  - ipywidgets>=7.7
  - jupyterlab>=4.2
  - matplotlib-base>=3.8
  - msgspec>=0.19
  - numpy>=1.26
  - nvidia-ml-py>=12.535
  - pandas>=2.2
  - pillow>=10.3
  - psutil>=5.9.5
  - pyarrow-core>=15
  - tqdm>=4.66
  - zstandard>=0.22
  - pip
  - pip:
      # The deadlock lesson needs the thread pool of the wheel; conda's OpenCV uses OpenMP.
      - opencv-python-headless>=4.11
      - -e .[dev]

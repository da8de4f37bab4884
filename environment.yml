# The CPU environment that `make env` creates. pip then adds the project and OpenCV.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - detectron2=*=cpu*
  - lxml
  - numba
  - pip
  - rich>=14.1
  - tensorboard
  - timm>=1.0.16

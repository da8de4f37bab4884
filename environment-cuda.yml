# What `make env` creates where there is an NVIDIA GPU. pip then adds the project and OpenCV.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - detectron2=*=cuda*
  - lxml
  - numba
  - pip
  - pytorch>=2.6
  - rich>=14.1
  - tensorboard
  - timm>=1.0.16

name: gpu-mechanism-labs
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - jupyterlab>=4.2
  - make
  - matplotlib-base>=3.9
  - numpy>=2.0
  - pandas>=2.2
  - papermill>=2.6
  - rich>=13
  - scipy>=1.13
  - pip
  - pip:
      # From pip, with a floor: left to itself conda can solve to cuda-python 11.8.
      - cuda-python>=13.3,<14
      - cuda-toolkit[nvrtc,cudart,cccl,crt]==13.0.*
      - -e .

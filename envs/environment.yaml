# From the top of a checkout: conda env create -f envs/environment.yaml
name: dmlsweep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - -r requirements.txt
      - --editable ..

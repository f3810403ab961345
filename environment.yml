# conda env create -f environment.yml, from the root of the checkout. The pins are in constraints.txt.
name: openworld
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]

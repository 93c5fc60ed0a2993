# The dependencies are listed once, in pyproject.toml. pip installs them because xllamacpp is not on conda-forge,
# and conda-forge's langchain-openai is too old.
name: llmgames
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11 # the one that constraints.txt was tested on
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .

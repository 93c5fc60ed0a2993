import gc
import os

import pytest

from server import Server

os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("LLMGAMES_THREADS", "1")  # tests run side by side, and llama.cpp is slow on shared cores
gc.set_threshold(100_000)  # as the command does


def pytest_collection_finish():
    gc.freeze()  # the modules and the tests themselves last to the end


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    """No test may use a real key, or take its settings from the developer's shell."""
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("LLMGAMES_REFERENCE_ONLY", raising=False)

import gc
import os
import signal

# Before torch is imported. Test workers and the processes that they start share the cores.
os.environ["OMP_NUM_THREADS"] = "1"

import pytest
import torch
from hypothesis import HealthCheck, settings

from stocklstm import cli
from stocklstm.data.synthetic.market import Market
from stocklstm.data.synthetic.sample_files import write_sample
from stocklstm.reporting.pictures import Picture

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for a command in the background
settings.register_profile(
    "quick", max_examples=18, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
gc.freeze()  # or each collection would go through all that torch has imported
gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Runs and caches go to the working directory, so each test gets its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STOCKLSTM_CACHE", raising=False)


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """The tests write thousands of files, and none needs to survive a power cut."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(autouse=True)
def blank_pictures(request, monkeypatch):
    """Drawing takes most of a small report's time, so only the tests marked `draws` do it."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr(Picture, "as_base64_png", lambda picture: "")


@pytest.fixture(scope="session")
def small_file(tmp_path_factory):
    """A synthetic feature file of 12 stocks and 200 days."""
    path = tmp_path_factory.mktemp("data") / "small.csv"
    write_sample(path, Market(stocks=12, days=200))
    return path


@pytest.fixture
def command(capsys):
    """Runs `stocklstm ...` in this process, and returns what it printed, on one line."""

    def run(*words, status=0):
        capsys.readouterr()
        code = cli.run([str(word) for word in words])
        run.output = capsys.readouterr()
        text = " ".join((run.output.out + run.output.err).split())
        assert code == status, text
        return text

    return run

import shutil

import pytest
from planted import plant
from resuming import HARD

import stocklstm


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("training")


@pytest.fixture(scope="session")
def straight(small_file, shared_folder):
    """The run of HARD that was never stopped. It is shared, so nothing may write to it."""
    places = {"data.cache_dir": shared_folder / "cache", "trainer.default_root_dir": shared_folder / "runs"}
    return stocklstm.fit(None, HARD | {"data.path": small_file, "name": "straight"} | places)


@pytest.fixture
def converted_file(small_file, straight, shared_folder, own_folder):
    """`small_file`, with its table already in this test's cache."""
    shutil.copytree(shared_folder / "cache", "stocklstm_cache")
    return small_file


@pytest.fixture
def fit(converted_file):
    """Starts or continues the run `name` of HARD and `options`. `interrupt` holds the arguments of an `Interrupt`."""

    def run(options=None, *, name="run", interrupt=None):
        all_options = HARD | {"data.path": converted_file, "name": name} | (options or {})
        if interrupt:
            all_options["trainer.callbacks"] = [plant("Interrupt", **interrupt)]
        return stocklstm.fit(None, all_options)

    return run

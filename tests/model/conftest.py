import pytest
from helpers import price_frame


@pytest.fixture(autouse=True)
def shared_cache(own_folder, tmp_path_factory, monkeypatch):
    """These tests are not about converting, so a file that several of them read is converted once."""
    monkeypatch.setenv("STOCKLSTM_CACHE", str(tmp_path_factory.getbasetemp() / "cache_of_model_tests"))


@pytest.fixture(scope="session")
def price_file(tmp_path_factory):
    """A synthetic file of the daily prices of 12 stocks."""
    path = tmp_path_factory.mktemp("prices") / "prices.csv"
    price_frame().to_csv(path, index=False)
    return path

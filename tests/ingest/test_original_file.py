"""The 43-column file of the original script gives its 36 features."""

import pandas as pd
import pytest
from helpers import table_of


@pytest.fixture(scope="module")
def original(small_file):
    """The first rows of the original 43 columns, none of which is a forward return."""
    return pd.read_csv(small_file, nrows=60).rename(columns={"forward_return": "EXCHANGE"}).assign(EXCHANGE="N")


@pytest.fixture(scope="module")
def original_features(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    return sorted(table_of(original, folder / "original.csv", cache_dir=str(folder)).features)


def test_the_original_header_gives_its_36_columns(small_file):
    names = pd.read_csv(small_file, nrows=0).columns
    assert table_of(small_file).features == [names[i] for i in (2, 4, 5, *range(8, 41))]


def inserted(frame, place):
    frame = frame.copy()
    frame.insert(place, "forward_return", 0.01)
    return frame


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.assign(forward_return=0.01),
        lambda f: inserted(f, 2).assign(market_cap=5.0),
        lambda f: f.iloc[:, ::-1],
        lambda f: f.assign(forward_return=0.01, market_cap=5.0).sort_index(axis=1),
        lambda f: f[[f.columns[0], *f.columns[40:0:-1], *f.columns[41:]]],
        lambda f: f.drop(columns="TICKER"),
    ],
)
def test_the_original_file_keeps_its_36_features(original, original_features, change):
    assert sorted(table_of(change(original)).features) == original_features
    assert len(table_of(change(original), extra_features=["PRC"]).features) == 37

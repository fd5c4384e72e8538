"""When a file is converted again, and what the cache keeps."""

import inspect
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import TINY, feature_frame, price_frame, saved, table_of

import stocklstm
from stocklstm import StockDataModule
from stocklstm.data import cache, frames
from stocklstm.ingest import writer
from stocklstm.ingest.features import BUILT_IN


@pytest.fixture
def conversions(monkeypatch):
    calls = []
    convert = cache.convert

    def counted(*args):
        calls.append(args)
        return convert(*args)

    monkeypatch.setattr(cache, "convert", counted)
    return calls


def test_only_the_file_and_its_reading_options_convert_again(conversions):
    path = saved(feature_frame())
    table_of(path)
    table_of(path, batch_size=7, look_back=5, val_start="2020-02-03", label_lag=0, scaling="rank")
    assert len(conversions) == 1
    assert table_of(path, exclude=["x"]).features == ["row"]
    assert len(conversions) == 2


def test_a_change_that_keeps_size_and_date_is_noticed_and_the_old_table_goes():
    path = saved(feature_frame())
    before = table_of(path)
    stat = path.stat()
    path.write_text(path.read_text().replace(",100.0,", ",101.0,"))
    delay = 1000 if os.name == "nt" else 0  # on Windows, ctime is when the file was made, so only mtime can tell
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns + delay))
    assert table_of(path).fingerprint != before.fingerprint
    assert not before.folder.exists()


def test_an_interrupted_conversion_leaves_nothing_in_use(monkeypatch):
    def interrupt(path):
        raise KeyboardInterrupt

    path = saved(feature_frame())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer, "flush_to_disk", interrupt)
        table_of(path)
    assert not list(Path("stocklstm_cache").rglob("*.parquet"))
    assert table_of(path).rows == 180


def test_concurrent_starts_convert_once(conversions, small_file):
    with ThreadPoolExecutor(3) as pool:
        tables = list(pool.map(table_of, [small_file] * 3))
    assert len(conversions) == 1
    assert len({table.fingerprint for table in tables}) == 1


@pytest.mark.parametrize("pattern", ["table.parquet", "index.bin", "table.json", "panel-*.bin", "scaler-*.json"])
def test_a_damaged_cache_is_rebuilt(pattern):
    path = saved(feature_frame())
    expected = StockDataModule(path, split="none").windows().panel.clone()
    (file,) = table_of(path).folder.glob(pattern)
    os.truncate(file, 20)
    assert StockDataModule(path, split="none").windows().panel.equal(expected)


def test_inspecting_a_data_module_converts_nothing_and_its_sizes_still_answer(conversions):
    data = StockDataModule(saved(feature_frame()), split="none")
    inspect.getmembers(data)
    assert not conversions
    assert (data.num_features, data.num_classes, len(conversions)) == (2, 3, 1)


def test_a_change_to_the_built_in_features_or_the_rules_converts_again(conversions, monkeypatch):
    path = saved(price_frame())
    table_of(path)
    monkeypatch.delitem(BUILT_IN, "size")
    assert "size" not in table_of(path).features
    read_text = Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda file, **how: read_text(file, **how).replace("-0.55", "-0.5"))
    monkeypatch.setattr(cache, "_hash_of_converter", cache._hash_of_converter.__wrapped__)
    table_of(path)
    assert len(conversions) == 3


def test_predicting_on_a_file_that_has_grown_converts_it_once(conversions):
    frame = feature_frame([100] * 3)
    run = stocklstm.fit(None, TINY | {"data.path": saved(frame[:-1])})
    saved(frame)
    stocklstm.predict(run)
    stocklstm.predict(run)
    assert len(conversions) == 2


def test_old_copies_of_predicted_frames_go_and_a_runs_own_stays(monkeypatch):
    monkeypatch.setattr(frames, "DISPOSABLE_COPIES_KEPT", 1)
    frame = feature_frame([100] * 3)
    run = stocklstm.fit(None, TINY | {"data.path": frame})
    for rows in (300, 250, 200, 150):
        stocklstm.predict(run, frame[:rows])
    assert len(list(Path("stocklstm_cache").rglob("dataframe.parquet"))) == 2
    assert len(list(Path("stocklstm_cache").rglob("table.parquet"))) == 2
    assert len(stocklstm.predict(run)) == 240


def test_tables_of_predicted_frames_do_not_pile_up_in_a_runs_own_cache(monkeypatch):
    monkeypatch.setattr(frames, "DISPOSABLE_COPIES_KEPT", 1)
    frame = feature_frame([100] * 3)
    run = stocklstm.fit(None, TINY | {"data.path": frame, "data.cache_dir": "own"})
    for rows in (250, 200):
        stocklstm.predict(run, frame[:rows])
    assert len(list(Path("own").rglob("table.parquet"))) == 1
    assert len(list(Path("stocklstm_cache").rglob("table.parquet"))) == 1

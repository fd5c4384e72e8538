"""Sorting through the disk."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stocklstm.ingest import external_sort


@given(st.lists(st.lists(st.integers(0, 9), max_size=30), max_size=8))
def test_external_sort_matches_a_stable_sort(tmp_path_factory, monkeypatch, batches):
    monkeypatch.setattr(external_sort, "RUN_BYTES", 100)
    monkeypatch.setattr(external_sort, "CHUNK_BYTES", 150)
    sorter = external_sort.ExternalSort(tmp_path_factory.mktemp("sort") / "runs", "key", lambda: np.arange(10)[::-1])
    records = []
    for keys in batches:
        batch = [(key, len(records) + i) for i, key in enumerate(keys)]
        sorter.add(np.array(batch, [("key", "i4"), ("order", "i4")]))
        records += batch
    chunks = [chunk.tolist() for chunk in sorter.chunks()]
    assert [record for chunk in chunks for record in chunk] == sorted(records, key=lambda record: -record[0])
    keys_by_chunk = [{key for key, _ in chunk} for chunk in chunks]
    all_keys = {key for key, _ in records}
    assert sum(map(len, keys_by_chunk)) == len(all_keys), "a key lies in two chunks"

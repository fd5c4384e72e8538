"""A file as people really save it reads as the clean one does."""

import gzip
import lzma
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from helpers import rows_of, saved, table_of

from stocklstm import StockDataModule
from stocklstm.data.synthetic.market import Market
from stocklstm.data.synthetic.sample_files import write_sample
from stocklstm.ingest import external_sort
from stocklstm.ingest.read import chunks


@pytest.fixture(scope="module", params=["features", "legacy", "ciz", "prices"])
def cells(request, tmp_path_factory):
    """A small synthetic file of each kind, as text."""
    path = tmp_path_factory.mktemp("kinds") / "clean.csv"
    write_sample(path, Market(stocks=6, days=45, seed=3), "ciz" if request.param == "prices" else request.param)
    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    yahoo = {"Ticker": "Symbol", "DlyCalDt": "Date", "DlyOpen": "Open", "DlyPrc": "Adj Close", "DlyVol": "Volume"}
    return frame[list(yahoo)].rename(columns=yahoo) if request.param == "prices" else frame


@pytest.fixture(scope="module")
def expected(cells, tmp_path_factory):
    """The clean file's fingerprint."""
    folder = tmp_path_factory.mktemp("clean")
    return table_of(csv(cells), folder / "clean.csv", cache_dir=str(folder)).fingerprint


def csv(frame, **options):
    return frame.to_csv(index=False, **{"lineterminator": "\n"} | options)


def dates_as(pattern):
    def respell(frame):
        name = frame.columns[frame.columns.str.lower().isin(["date", "dlycaldt"])][0]
        return csv(frame.assign(**{name: pd.to_datetime(frame[name]).dt.strftime(pattern)}))

    return respell


def grouped(frame):
    whole = frame.replace(r"^(-?\d{1,3})(\d{3})(\d{3})(\.\d+)?$", r"\1,\2,\3\4", regex=True)
    return whole.replace(r"^(-?\d{1,3})(\d{3})(\.\d+)?$", r"\1,\2\3", regex=True)


def european(frame):
    return grouped(frame).map(lambda cell: cell.translate(str.maketrans(".,", ",.")))


def with_an_accent(frame):
    """In a column that is not used. A feature file's new column would be looked at as a feature."""
    if "cumret_5d_y" in frame:
        return frame.assign(TICKER="é")
    return frame.assign(firm="Société")


def joined_with_marks(frame):
    parts = [csv(frame[:50], quoting=1), csv(frame[50:], quoting=1)]
    return b"".join(part.encode("utf-8-sig") for part in parts)


DATE_PATTERNS = [
    "%Y%m%d",
    "%d%b%Y",
    "%Y/%m/%d",
    "%m/%d/%Y",
    "%d/%m/%Y",
    "%d.%m.%y",
    "%B %d, %Y",
    "%d-%b-%y",
    "%Y-%m-%dT00:00:00Z",
    "%m/%d/%Y 4:00 PM",
]
SPELLINGS = {
    "tabs": lambda f: csv(f, sep="\t"),
    "pipes": lambda f: csv(f, sep="|"),
    "decimal commas": lambda f: csv(european(f), sep=";"),
    "quoted decimal commas": lambda f: csv(european(f)),
    "thousands": lambda f: csv(grouped(f)),
    "all quoted": lambda f: csv(f, quoting=1),
    "bom": lambda f: csv(f).encode("utf-8-sig"),
    "utf-16": lambda f: csv(f, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "big-endian utf-16": lambda f: ("\ufeff" + csv(f)).encode("utf-16-be"),
    "windows-1252": lambda f: csv(with_an_accent(f)).encode("cp1252"),
    "crlf": lambda f: csv(f, lineterminator="\r\n"),
    "cr": lambda f: csv(f, lineterminator="\r"),
    "no last newline": lambda f: csv(f).rstrip(),
    "title": lambda f: "Daily data, from WRDS\nDate:,2024-01-05\n\n" + csv(f),
    "empty rows": lambda f: csv(f).replace("\n", "\n\n", 5) + "," * (f.shape[1] - 1) + "\n  \n",
    "joined files": lambda f: csv(f[:50]) + csv(f[50:]),
    "trailing separator": lambda f: csv(f).replace("\n", ",\n"),
    "lower case": lambda f: csv(f).lower(),
    "upper case": lambda f: csv(f).upper(),
    "padded": lambda f: csv(f).replace(",", " , "),
    "blanks as NA": lambda f: csv(f.replace("", "NA")),
    "gzip": lambda f: gzip.compress(csv(f).encode()),
    "xz": lambda f: lzma.compress(csv(f).encode()),
    "padded and quoted": lambda f: csv(grouped(f), quoting=1).replace('","', '", "'),
    "some rows with a trailing separator": lambda f: csv(f[:50]) + csv(f[50:], header=False).replace("\n", ",\n"),
    "a trailing separator below the header": lambda f: csv(f[:0]) + csv(f, header=False).replace("\n", ",\n"),
    "joined files with marks": joined_with_marks,
    "shuffled": lambda f: csv(f.sample(frac=1, random_state=0)),
    "newest first": lambda f: csv(f[::-1]),
    **{pattern: dates_as(pattern) for pattern in DATE_PATTERNS},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_agree(cells, expected, spelling):
    assert table_of(SPELLINGS[spelling](cells)).fingerprint == expected


def test_containers_agree(cells, expected):
    Path("parts").mkdir()
    saved(csv(cells[:100]), "parts/a.csv")
    saved(gzip.compress(csv(cells[100:][cells.columns[::-1]], sep=";").encode()), "parts/b.csv.gz")
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("x/1.csv", csv(cells[:70]))
        archive.writestr("x/2.csv", csv(cells[70:]))
        archive.writestr("__MACOSX/x/._1.csv", b"\0\5")
    frame = pd.read_csv(saved(csv(cells)))
    frame.to_parquet("data.parquet")
    for path in ("parts", "parts/*.csv*", "data.zip", "data.parquet"):
        assert table_of(Path(path)).fingerprint == expected, path
    assert StockDataModule(frame).load().table.fingerprint == expected
    assert StockDataModule(frame.set_index(frame.columns[0])).load().table.fingerprint == expected


def test_small_blocks_and_chunks_give_the_same_table(cells, expected, monkeypatch):
    monkeypatch.setattr(chunks, "BLOCK_LENGTH", 701)
    monkeypatch.setattr(external_sort, "RUN_BYTES", 3000)
    monkeypatch.setattr(external_sort, "CHUNK_BYTES", 2000)
    shuffled = cells.sample(frac=1, random_state=1)
    chunked = table_of(csv(shuffled, lineterminator="\r\n").encode("utf-16"))
    assert len(list(chunked.chunks(["id"]))) > 2
    assert chunked.fingerprint == expected


def test_one_changed_value_changes_the_fingerprint(cells, expected):
    changed = cells.copy()
    (name,) = cells.columns.intersection(["ret_1", "RET", "DlyRet", "Adj Close"])
    changed.loc[20, name] = "0.4321"
    assert table_of(csv(changed)).fingerprint != expected


def test_a_folder_of_tickers_and_a_ticker_named_na():
    Path("prices").mkdir()
    saved("Date,Close\n2020-01-02,10\n2020-01-03,11\n", "prices/NA.csv")
    saved("Price,Close\nTicker,BRK.B\nDate,\n2020-01-02,20\n2020-01-03,18\n", "prices/BRK.B.csv")
    rows = rows_of(Path("prices"))
    assert rows.id.tolist() == ["BRK.B", "BRK.B", "NA", "NA"]
    assert rows.ret[1::2].tolist() == pytest.approx([-0.1, 0.1])


def test_a_file_that_a_browser_has_unpacked_keeps_its_name():
    assert table_of("id,date,ret\n1,2020-01-02,0.1\n", "data.csv.gz").rows == 1

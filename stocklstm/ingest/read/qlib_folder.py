"""Read Qlib's own folder as one table, with the columns `instrument`, `datetime`, `$close` and so on.

calendars/day.txt                 a date on each line
instruments/all.txt               each stock, its first day and its last
features/sh600000/close.day.bin   float32: the first day's place in the calendar, and then a value for each day
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from stocklstm.common.errors import UserError
from stocklstm.common.storage import read_bytes
from stocklstm.ingest.read.binary_formats import PIECE_ROWS, Format, Pieces

_CALENDAR = "calendars/day.txt"
_INSTRUMENTS = "instruments/all.txt"
_SUFFIX = ".day.bin"
_BAR_FIELDS = ("open", "high", "low", "close", "volume", "factor")  # these are written together, so they end together
# The indices of Shanghai, Shenzhen and Beijing, and Yahoo's, such as ^GSPC. Qlib keeps them as benchmarks.
_INDEX = re.compile(r"(SH\.?000|SZ\.?399|BJ\.?899)\d{3}|000\d{3}\.S[HS]|399\d{3}\.SZ|\^.*")
_COPY_AGAIN = "Download or dump the folder again"


def is_qlib_folder(folder: Path) -> bool:
    has_lists = (folder / _CALENDAR).is_file() and (folder / _INSTRUMENTS).is_file()
    return has_lists or any(folder.glob("features/*/*.*.bin"))


def files_in(folder: Path) -> list[Path]:
    """Return every file that the table is made from."""
    for name in (_CALENDAR, _INSTRUMENTS):
        if not (folder / name).is_file():
            raise UserError(f"{folder / name}: no such file, and Qlib's daily data needs it. {_COPY_AGAIN}.")
    values = [file for stock in _stock_folders(folder).values() for file in _field_files(stock)]
    if not values:
        raise UserError(f"{folder / 'features'}: no stock has a file such as close{_SUFFIX}. {_COPY_AGAIN}.")
    return [folder / _CALENDAR, folder / _INSTRUMENTS, *values]


def indices_in(folder: Path) -> list[str]:
    """Return the indices, which are not read: they cannot be ranked or traded as stocks."""
    return [name for name in _instrument_folders(folder) if _INDEX.fullmatch(name)]


def _instrument_folders(folder: Path) -> dict[str, Path]:
    """Return the folders by Qlib's spelling, in capitals. It puts a prefix before a name that Windows forbids."""
    folders = sorted(each for each in folder.glob("features/[!.]*") if each.is_dir())
    return {each.name.removeprefix("_qlib_").upper(): each for each in folders}


def _stock_folders(folder: Path) -> dict[str, Path]:
    return {name: each for name, each in _instrument_folders(folder).items() if not _INDEX.fullmatch(name)}


def _field_files(stock: Path) -> list[Path]:
    return sorted(stock.glob(f"[!.]*{_SUFFIX}"))


def _stocks_with_field(stocks: dict[str, Path]) -> Counter[str]:
    return Counter(file.name.removesuffix(_SUFFIX) for stock in stocks.values() for file in _field_files(stock))


def _column_names(folder: Path) -> list[str]:
    fields = sorted(_stocks_with_field(_stock_folders(folder)))
    return ["instrument", "datetime", *(f"${field}" for field in fields)]


def _pieces(folder: Path, names: list[str]) -> Pieces:
    waiting: list[pa.Table] = []
    for rows, share_read in _rows_by_stock(folder, [name[1:] for name in names if name.startswith("$")]):
        waiting.append(rows)
        if sum(map(len, waiting)) >= PIECE_ROWS or share_read == 1:
            yield pa.concat_tables(waiting), share_read
            waiting = []


def _rows_by_stock(folder: Path, fields: list[str]) -> Iterator[tuple[pa.Table, float]]:
    """Yield each stock's rows, and the share of the stocks so far. A suspended day is a row of blanks."""
    calendar = [words[0] for words in _words_by_line(folder / _CALENDAR)]
    dates = pa.array(calendar, pa.string())
    stocks = _stock_folders(folder)
    listed_until = _listed_until(folder, stocks, calendar)
    usual_fields = [field for field, count in _stocks_with_field(stocks).items() if 2 * count >= len(stocks)]

    for number, (name, stock) in enumerate(stocks.items(), start=1):
        files = {field: stock / f"{field}{_SUFFIX}" for field in ["close", *fields]}
        needed = {field: file for field, file in files.items() if field in usual_fields or file.exists()}
        series = {field: _read_field(file, len(calendar)) for field, file in needed.items()}
        stops = {field: first + len(values) for field, (first, values) in series.items()}
        _require_whole_bars(files, stops, listed_until.get(name, 0), calendar)

        start = min((first for first, _ in series.values()), default=0)
        stop = max(stops.values(), default=0)
        columns = {"instrument": pa.repeat(name, stop - start), "datetime": dates[start:stop]}
        for field in fields:
            first, values = series.get(field, (start, np.empty(0)))
            column = np.full(stop - start, np.nan, np.float32)
            column[first - start :][: len(values)] = values
            columns[f"${field}"] = pa.array(column, from_pandas=True)
        yield pa.table(columns), number / len(stocks)


def _words_by_line(file: Path) -> list[list[str]]:
    lines = file.read_text(encoding="utf-8-sig").splitlines()
    return [re.split(r"\s*[\t,]\s*|\s+(?=\d)", line.strip()) for line in lines if line.strip()]


def _listed_until(folder: Path, stocks: dict[str, Path], calendar: list[str]) -> dict[str, int]:
    """Return the place after each stock's last day in the list of instruments, or 0 if the calendar lacks that day."""
    stop_of_date = {date: place + 1 for place, date in enumerate(calendar)}
    stops: dict[str, int] = {}
    for name, *dates in _words_by_line(folder / _INSTRUMENTS):
        stock = name.upper()
        if stock not in stocks and not _INDEX.fullmatch(stock):
            cause = f"no such folder, though {_INSTRUMENTS} lists {name}"
            raise UserError(f"{folder / 'features' / name.lower()}: {cause}. {_COPY_AGAIN}, or delete that line.")
        stops[stock] = max([stops.get(stock, 0), *(stop_of_date.get(date, 0) for date in dates)])
    return stops


def _read_field(file: Path, calendar_days: int) -> tuple[int, np.ndarray]:
    """Return the first day's place in the calendar, and the values."""
    if not file.exists():
        raise UserError(f"{file}: no such file, though other stocks have one. {_COPY_AGAIN}.")
    content = read_bytes(file)
    numbers = np.frombuffer(content, "<f4", len(content) // 4)
    if len(content) % 4 or not len(numbers) or numbers[0] < 0 or not float(numbers[0]).is_integer():
        raise UserError(f"{file}: the file is cut short or damaged. {_COPY_AGAIN}.")
    first, values = int(numbers[0]), numbers[1:]
    if first + len(values) > calendar_days:
        raise UserError(f"{file}: it runs past the {calendar_days:,} days of {_CALENDAR}. {_COPY_AGAIN}.")
    return first, values


def _require_whole_bars(files: dict[str, Path], stops: dict[str, int], listed_until: int, calendar: list[str]) -> None:
    """Refuse a file that ends early. It does not store its length, so it would pass for a stock that has left."""
    bars = {field: stop for field, stop in stops.items() if field in _BAR_FIELDS}
    expected = max([listed_until, *bars.values()])
    for field, stop in bars.items():
        if stop < expected:
            fix = _COPY_AGAIN if expected in bars.values() else f"{_COPY_AGAIN}, or mend its last day in {_INSTRUMENTS}"
            cause = f"it ends {expected - stop:,} days before the stock's last, {calendar[expected - 1]}"
            raise UserError(f"{files[field]}: the file is cut short: {cause}. {fix}.")


QLIB = Format("Qlib", b"", _column_names, _pieces)

"""Open any file that goes beside the main one: a join, a universe, delistings, factors, sectors, scores or holdings."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from stocklstm.common import console
from stocklstm.common.errors import UserError, suggestion
from stocklstm.config.options import ReadingOptions
from stocklstm.config.side_files import FORMAT_KEYS, JOIN, SideOptions
from stocklstm.config.value_types import as_argument
from stocklstm.ingest.column_names import SIDE_FILE_ID_NAMES, Roles, find_roles, id_columns, simple_name
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.read.chunks import RawChunk, read_chunks
from stocklstm.ingest.read.find_header import MAX_TITLE_LINES, is_blank_row, is_value, read_header, split_line
from stocklstm.ingest.read.header import MAX_COLUMNS, Header, require_few_columns
from stocklstm.ingest.read.sources import Source, all_sheets, find_sources, unpacked
from stocklstm.ingest.recognise.first_rows import with_date_from_parts
from stocklstm.ingest.side_files.side_file import SideFile
from stocklstm.ingest.staging.records import without_empty_rows

_MAIN_FILES_OPTION = re.compile(rf"--data\.({'|'.join(FORMAT_KEYS)})\b")
_EXAMPLES = {"date_format": "%d/%m/%Y", "decimal": ",", "separator": ";", "encoding": "gbk", "timezone": "Asia/Tokyo"}
_TAKE_A_LIST = (JOIN, "factors", "against")
_MAY_BE_DATE = re.compile(r"(?i)(?!copyright).{0,10}\d")
_DATED_LINE = re.compile(r'[\s"]*\d[\d/.-]{5,}')


@dataclass(frozen=True)
class SideReader:
    """The reader of one side file. Its errors advise that file's own keys, and not the main file's options."""

    options: SideOptions
    main: ReadingOptions = field(default_factory=ReadingOptions)
    warnings: list[str] = field(default_factory=list)
    doubts: list[Doubt] | None = None  # a conversion's. Any other file cannot be accepted, and is refused at once.

    @contextmanager
    def header(self, known: Iterable[str], least_names: int = 2, sheet: Source | None = None) -> Iterator[Header]:
        """Open the file, or one of its `sheets`, and give its header. `known` are simple names that help to find it.

        Read the rows inside the block, since they may be in a temporary copy.
        """
        options = self.options
        given = [options.id_column or "", *options.date_columns, *options.roles.values(), *options.columns]
        names = {*known, *map(simple_name, given)} - {""}
        with self.advising_own_keys(), tempfile.TemporaryDirectory() as scratch:
            source = sheet or self._only_table(Path(scratch))
            header = read_header(source, self._text_options, lambda name: simple_name(name) in names, least_names)
            if header.separator and not any(simple_name(name) in names for name in header.names):
                header = self._header_above_first_date(header)
            require_few_columns(header, MAX_COLUMNS)
            self.warnings.extend(header.warnings)
            parts = [self.require(header, name, "date_column") for name in options.date_columns]
            yield header if len(parts) == 1 else with_date_from_parts(header, parts)

    @contextmanager
    def sheets(self) -> Iterator[dict[str, Source]]:
        """Give all of a workbook's sheets by their names. Any other file has none."""
        sources = find_sources(self.options.path, self.options.option).sources
        with tempfile.TemporaryDirectory() as scratch:
            yield all_sheets(sources[0], Path(scratch)) if len(sources) == 1 and sources[0].is_workbook else {}

    def doubt(self, doubt: Doubt) -> None:
        """Hand a doubt about this file to the conversion, or else refuse the file or note the doubt."""
        if self.doubts is not None:
            self.doubts.append(replace(doubt, finding=f"{Path(self.options.path).name}: {doubt.finding}"))
        elif doubt.fix:
            raise UserError(f"{self.options.path}: {doubt.finding} {doubt.fix}")
        else:
            self.warnings.append(f"{self.options.path}: {doubt.finding}")

    @contextmanager
    def advising_own_keys(self) -> Iterator[None]:
        """Reword errors that advise one of the main file's options, so that they advise this file's own key."""
        try:
            yield
        except UserError as error:
            advised = _MAIN_FILES_OPTION.search(str(error))
            if not advised:
                raise
            key = advised[1]
            if "look garbled" in str(error):  # only an aside; the error has its own fix
                raise UserError(_MAIN_FILES_OPTION.sub(r"this file's \1", str(error))) from error
            offered = re.search(r"%\w\S*%\w", str(error)[advised.end() :])
            example = self.written_with(key, offered[0] if offered else _EXAMPLES[key])
            message = _MAIN_FILES_OPTION.sub(r"this file's \1", str(error))
            raise UserError(f"{message}{'' if message.endswith('.') else '.'} Write it as in {example}") from error

    def written_with(self, key: str, value: object) -> str:
        """Return the option with one more key, ready to be pasted."""
        return self.written_with_all({key: value})

    def written_with_all(self, keys: dict[str, object]) -> str:
        entry = as_argument(self.options.entry | keys)
        option = self.options.option
        if option == "scores":  # the subject of `report`, which has no flag
            return console.command_line(entry)
        return console.command_line(f"--{option}=[{entry}]" if option in _TAKE_A_LIST else f"--{option}={entry}")

    def require(self, header: Header, name: str, key: str) -> str:
        found = header.lookup(name)
        if not found:
            fix = f"Check {key} in --{self.options.option}.{suggestion(name, header.names)}"
            raise header.error(f"no column {name!r}", fix)
        return found

    def roles(self, header: Header, names: dict[str, str]) -> Roles:
        """Return the columns that the user has named, and for each other role one with a usual name."""
        options = self.options
        given = {}
        for role, name in options.roles.items():
            if role not in names:
                raise UserError(f"--{options.option}: columns has no role {role!r}. The roles are: {', '.join(names)}.")
            given[role] = self.require(header, name, "columns")
        if header.date_parts:
            given["date"] = header.cells[-1]
        elif options.date_columns:
            given["date"] = self.require(header, options.date_columns[0], "date_column")
        usual = find_roles(header, ReadingOptions(), names)
        return {role: name for role, name in usual.items() if name not in header.date_parts} | given

    def ids(self, header: Header, more: str = "") -> list[str]:
        """Return the columns that may name the stock. `more` holds further names to look for."""
        if self.options.id_column:
            return [self.require(header, self.options.id_column, "id_column")]
        return id_columns(header, more)

    def missing_columns(self, header: Header, what: str, ids: list[str], roles: Roles, needed: list[str]) -> UserError:
        """Return the error for a file that lacks the id or a needed role."""
        lacking = [role for role in needed if role not in roles]
        keys: dict[str, object] = {} if ids else {"id_column": "NAME"}
        if "date" in lacking:
            keys["date_column"] = "NAME"
        if set(lacking) - {"date"}:
            keys["columns"] = self.options.roles | {role: "NAME" for role in lacking if role != "date"}
        example = self.written_with_all(keys)
        fix = f"It needs the columns {', '.join(['id', *needed])}. Name yours, as in {example}"
        return header.error(f"this is no {what}", fix)

    def read(self, header: Header, names: list[str]) -> SideFile:
        """Read the named columns, without empty rows and repeated headers."""
        issue = header.lookup("iid")  # `SideFile.stocks` may need it
        names = list(dict.fromkeys([*names, issue] if issue else names))
        with console.progress(f"Reading {header.source.stem}", header.source.size, "B", delay=2) as bar:
            chunks = []
            for chunk in read_chunks(header, names):
                chunks.append(without_empty_rows(chunk, Counter()))
                bar.update(chunk.position - bar.n)
        if not any(len(chunk.rows) for chunk in chunks):
            raise UserError(f"{header.source}: the file has a header and no rows. Export it again.")
        columns = {name: pa.concat_arrays([chunk.columns[name] for chunk in chunks]) for name in names}
        return self.side_file(RawChunk(header, columns, np.concatenate([chunk.rows for chunk in chunks]), position=0))

    def read_first_table(self, header: Header, date: str) -> SideFile:
        """Read only the first table. In Kenneth French's files, another table and a copyright follow.

        An unnamed first column gets the name in `date`.
        """
        if header.format or header.date_parts:
            return self.read(header, header.names)
        names = [header.cells[0] or date, *header.cells[1:]]
        rows = self._rows_of_first_table(header, names.index(date))
        if not rows:
            raise UserError(f"{header.source}: no row follows its header. Download it again.")
        columns = {name: pa.array([cells[position] for cells in rows.values()]) for position, name in enumerate(names)}
        return self.side_file(RawChunk(header, columns, np.array(list(rows)), position=0))

    def side_file(self, rows: RawChunk) -> SideFile:
        return SideFile(rows, self._own_options, self.main, self.warnings, self.doubt, self.written_with)

    @property
    def _own_options(self) -> ReadingOptions:
        return ReadingOptions(**self.options.formats)  # type: ignore[arg-type]

    @property
    def _text_options(self) -> ReadingOptions:
        return replace(self._own_options, encoding=self._own_options.encoding or self.main.encoding)

    def _only_table(self, scratch: Path) -> Source:
        path = self.options.path
        sources, skipped = find_sources(path, self.options.option)
        if skipped:
            self.warnings.append(f"{path}: passed over what is empty or no table: {', '.join(skipped[:10])}.")
        doubts: list[Doubt] = []
        tables = [table for source in sources for table in unpacked(source, scratch, self.warnings, doubts)]
        for doubt in doubts:
            self.doubt(doubt)
        if len(tables) > 1:
            raise UserError(
                f"{path}: it holds {len(tables)} tables, and --{self.options.option} takes one. Give a single file."
            )
        return tables[0]

    def _header_above_first_date(self, header: Header) -> Header:
        """Take the line above the first dated row for the header, if its first column is unnamed.

        Without a known name to go by, a line of the text above French's tables could pass for the header.
        """
        with replace(header, last_line=0).open_rows() as (text, _):
            lines = [line for line in islice(text, MAX_TITLE_LINES) if line.strip(",;\t\r\n ")]
        first_row = next((number for number, line in enumerate(lines) if _DATED_LINE.match(line)), 0)
        if first_row < 2 or any(map(is_value, re.split(r"[,;\t|]", lines[first_row - 1]))):
            return header
        names = {name.strip(' "\r\n\ufeff') for name in re.split(r"[,;\t|]", lines[first_row - 1])} - {""}
        has_unnamed_date = lines[first_row - 1].lstrip(" ")[0] in ",;\t|"
        return read_header(header.source, self._text_options, names.__contains__, 1) if has_unnamed_date else header

    def _rows_of_first_table(self, header: Header, date_position: int) -> dict[int, list[str]]:
        """Return each row's cells by its number.

        The table ends at a line of words, or where the dates change their form.
        """
        rows = {}
        date_length = 0
        follows_header = False
        with header.open_rows() as (text, _):
            for number, line in enumerate(text):
                cells = split_line(line, str(header.separator))
                if is_blank_row(cells):
                    continue
                cells += [""] * (len(header.cells) - len(cells))
                date = cells[date_position].strip()
                is_header = [cell.strip() for cell in cells[1:]] == header.cells[1:]
                is_dated = _MAY_BE_DATE.match(date)
                if not is_dated and not is_header and not any(map(is_value, cells)):
                    break
                if follows_header and len(date) < date_length - 1:  # years after months
                    break
                follows_header = is_header
                if not is_header:
                    rows[number] = cells
                    date_length = len(date)
        return rows


def known_names(names: dict[str, str]) -> set[str]:
    """Return the usual names of these roles, and those of an id."""
    return {name for each in [SIDE_FILE_ID_NAMES, *names.values()] for name in each.split()}

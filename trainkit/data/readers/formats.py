"""The one table reader: it opens a file's rows by the ending of its name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainkit.data.readers.columnar import ArrowRows, ParquetRows
from trainkit.data.readers.json_rows import JsonRows
from trainkit.data.readers.rows import Damaged, ReadOptions, Rows
from trainkit.data.readers.sheets import Delimited, Workbook
from trainkit.data.readers.tar import TarRows
from trainkit.foundations.errors import UsageError

DELIMITED = (".csv", ".tsv")
JSON = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
COMPRESSED_TARS = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
TARS = (".tar", *COMPRESSED_TARS)
PLAIN = (".txt", ".md", ".text")
TABLES = (*DELIMITED, *JSON, ".parquet", *WORKBOOKS, ".arrow")


@contextmanager
def open_rows(path: Path, options: ReadOptions, name: str | None = None) -> Iterator[Rows]:
    """`name` is what the file is called, if `path` is a copy. A tar must have been decompressed. Raises `Damaged`."""
    name = name or str(path)
    ending = name.lower()
    if ending.endswith(JSON):
        yield JsonRows(path, name, options)
    elif ending.endswith(WORKBOOKS):
        yield Workbook(path, name, options)
    elif ending.endswith((".parquet", ".arrow", *TARS)):
        kind = TarRows if ending.endswith(TARS) else ArrowRows if ending.endswith(".arrow") else ParquetRows
        try:
            file = path.open("rb")
        except OSError as error:
            raise UsageError(f"Cannot read {name}: {error.strerror}.") from None
        with file:
            yield kind(file, name, options)
    elif ending.endswith((".gz", ".zip", ".bz2", ".xz", ".zst")):
        raise UsageError(f"{name} is compressed. Unpack it first.")
    elif ending.endswith(".numbers"):
        raise UsageError(f"{name} is a Numbers file. Export it as Excel or CSV.")
    elif ending.endswith(DELIMITED) or options.is_data:  # a list of files may have any ending
        yield Delimited(path, name, options)
    else:
        raise UsageError(f"The format of {name} is not known. Give it one of the endings {', '.join(TABLES)}.")


@contextmanager
def open_table(path: Path, options: ReadOptions, name: str | None = None) -> Iterator[Rows]:
    """As `open_rows`, for a file that cannot be done without."""
    try:
        with open_rows(path, options, name) as rows:
            yield rows
    except Damaged as error:
        raise UsageError(f"{name or path} is damaged, or not what its ending says: {error}") from None

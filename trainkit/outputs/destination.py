"""Where `predict` writes, with writers for the two usual forms: a table of rows and a folder of pictures."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from trainkit.data.inputs.base import Item
from trainkit.data.pictures import to_pil
from trainkit.foundations import files, output_files, row_files
from trainkit.foundations.errors import UsageError
from trainkit.foundations.row_files import Row

Write = Callable[[Item, Any], None]
Writer = AbstractContextManager[Write]
CsvRows = Callable[[Row], Iterable[Row]]
ToPicture = Callable[[Item, Any], Any]

TERMINAL = Path("-")


@dataclass(frozen=True)
class Destination:
    path: Path
    """The command's `--output`."""
    sources: Sequence[str] = ()
    top_k: int | None = None
    overlays: bool = False
    prelabels: str | None = None
    _tables: list[Callable[[Item], None]] = field(default_factory=list, repr=False, compare=False)

    @property
    def is_terminal(self) -> bool:
        return self.path == TERMINAL

    def __fspath__(self) -> str:
        return str(self.path)

    @contextmanager
    def rows(self, to_row: Callable[[Item, Any], Row], csv_rows: CsvRows | None = None) -> Iterator[Write]:
        """A `.csv` or `.jsonl` file. Each row has the item's `path`, then what `to_row(item, result)` gives."""
        row_files.check_destination(self.path, "--output")
        is_csv = self.path.suffix.lower() == ".csv"
        last: set[str] = set()
        with row_files.writing_rows(self.path, last) as write_row:

            def write_problem(item: Item) -> None:
                row = row_of(item, {"problem": item.problem})
                last.add(list(row)[-1])
                write_row(row)

            def write(item: Item, result: Any) -> None:
                row = to_row(item, result)
                for one in csv_rows(row) if csv_rows and is_csv else [row]:
                    write_row(row_of(item, one))

            self._tables.append(write_problem)
            yield write

    def write_problem(self, item: Item) -> bool:
        """Gives an item without a result its row in each table that is being written. Returns whether there is one."""
        for write in self._tables:
            write(item)
        return bool(self._tables)

    @contextmanager
    def pictures(self, to_picture: ToPicture, to_overlay: ToPicture | None = None) -> Iterator[Write]:
        """A folder with `<stem>.png` for each item. `to_picture(item, result)` gives a PIL image or a C×H×W tensor."""
        if self.path.suffix.lower() in (".csv", ".jsonl", ".png"):
            raise UsageError("This model writes a folder of pictures. Name one with --output.")
        files.check_writable(self.path, "--output")
        names = PictureNames(self.sources)
        for source in self.sources:  # before any is written, so that a refusal loses nothing
            self._refuse_to_overwrite(names.of(Item(source)), to_overlay is not None)

        def save(picture: Any, path: Path) -> None:
            image = picture if isinstance(picture, Image.Image) else to_pil(picture)
            with output_files.replacing(path, syncs=False) as temporary:
                image.save(temporary, "PNG" if path.suffix == ".png" else "JPEG", quality=90)

        def write(item: Item, result: Any) -> None:
            name = names.of(item)
            save(to_picture(item, result), self.path / name)
            if to_overlay:
                save(to_overlay(item, result), self._overlay(name))

        yield write

    def _overlay(self, name: Path) -> Path:
        return self.path / "overlays" / name.with_suffix(".jpg")

    def _refuse_to_overwrite(self, name: Path, with_overlay: bool) -> None:
        for path in [self.path / name, self._overlay(name)] if with_overlay else [self.path / name]:
            output_files.refuse_to_replace(path, "--output")


def row_of(item: Item, result: Row) -> dict[str, Any]:
    """What the item is, and then its result. The user's own columns keep their names."""
    if item.columns is None:
        return {"path": item.source, **({} if item.row is None else {"row": item.row}), **result}
    row = dict(item.columns)
    for title, value in result.items():
        while title in row:
            title = f"predicted_{title}"
        row[title] = value
    return row


class PictureNames:
    """Sources that share a stem keep their folders, and if need be their extensions."""

    def __init__(self, sources: Sequence[str]) -> None:
        folders = {_absolute(source).parent for source in sources}
        self._common = Path(os.path.commonpath(list(folders) or [Path("/")]))
        self._shared_stems = _repeated(_absolute(source).stem for source in sources)
        sharing = (path for path in map(_absolute, sources) if path.stem.casefold() in self._shared_stems)
        self._shared_places = _repeated(str(path.with_suffix("")) for path in sharing)

    def of(self, item: Item) -> Path:
        source = _absolute(item.source)
        ending = ".png" if item.row is None else f"-{item.row}.png"
        if source.stem.casefold() not in self._shared_stems:
            return Path(source.stem + ending)
        name = source.name if str(source.with_suffix("")).casefold() in self._shared_places else source.stem
        return source.relative_to(self._common).with_name(name + ending)


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)


def _repeated(names: Iterable[str]) -> set[str]:
    return {name for name, count in Counter(map(str.casefold, names)).items() if count > 1}

"""Which recipes suit the data at a path. Only the names of its files, and a table's first rows, are read."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from trainkit.data.boxes import coco, voc, yolo
from trainkit.data.boxes.tree import Tree
from trainkit.data.columns.audio import Audio
from trainkit.data.columns.base import has_name, is_empty
from trainkit.data.columns.class_label import LABEL_NAMES
from trainkit.data.columns.image import Image
from trainkit.data.columns.messages import Messages
from trainkit.data.columns.pairs import are_pairs
from trainkit.data.columns.text import Text
from trainkit.data.files.image_table import tables_in
from trainkit.data.readers import mask_layouts
from trainkit.data.readers.conll import CONLL, TAG
from trainkit.data.readers.formats import PLAIN, TARS, open_table
from trainkit.data.readers.in_memory import MemoryRows
from trainkit.data.readers.locating import find_tables, is_beside_the_data
from trainkit.data.readers.rows import BadRow, Blob, ReadOptions
from trainkit.data.readers.scanning import Scanner, is_image_name
from trainkit.data.shards.unpacking import fetched
from trainkit.data.spelling import simplified
from trainkit.data.splits import SPLIT_NAMES
from trainkit.data.text.encoder import Encoder
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.text_files import read_lines

_FILES_SEEN = 5000
_FILES_SEEN_IN_A_FOLDER = 100
_ROWS_SEEN = 200
_NOT_TARGETS = ("split", "set", "subset", "group", "id", "index")
_ENTITY_COLUMNS = ("tokens", "words", "entities", "spans", "annotations")
Cells = Sequence[dict[str, Any]]


class Recipe(NamedTuple):
    found: str
    """Completes "PATH holds …"."""
    overrides: tuple[str, ...]
    folder: str = ""
    """Inside the path, if that is where `data.root` must point."""


_ENTITIES = Recipe("texts with entities", ("experiment=ner",))


def recipes_for(path: Path, settings: Mapping[str, str], scratch: Path) -> list[Recipe]:
    """All that fit. `settings` are the keys under `data` that were typed. Raises `UsageError` if none fits."""
    files = list(islice(_files_under(path), _FILES_SEEN))
    clips, images = ([one for one in files if test(one.name)] for test in (Audio.is_file_name, is_image_name))
    texts = sum(one.name.lower().endswith((*Encoder.endings[0], *PLAIN)) for one in files)
    if len(clips) > max(len(images), 1):
        return [_recipe("audio clips", "audio")]
    if len(images) < 2 or 4 * len(images) <= texts:  # YOLO has a text for each image
        return _for_tables(path, settings, scratch)
    if found := _for_images(path, len(_class_folders(one.relative_to(path) for one in images)) > 1, settings):
        return found
    if tables_in(path):  # the images may only illustrate its texts
        return _for_tables(path, settings, scratch)
    raise UsageError(
        f"{path} holds images, but no labels. Give each class a folder, or add a table with the columns path and "
        "label. To train without labels, add experiment=simclr or experiment=gan."
    )


def _recipe(found: str, experiment: str, *overrides: str) -> Recipe:
    return Recipe(found, (f"experiment={experiment}", *overrides))


def _files_under(path: Path) -> Iterator[Path]:
    """Some of each folder, so that a large one does not hide the others."""
    for place, folders, names in os.walk(path, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(place, name) for name in names[:_FILES_SEEN_IN_A_FOLDER] if not name.startswith("."))


def _class_folders(files: Iterable[Path]) -> set[tuple[str, ...]]:
    return {tuple(name for name in file.parent.parts if name.lower() not in SPLIT_NAMES) for file in files} - {()}


def _for_images(root: Path, has_class_folders: bool, settings: Mapping[str, str]) -> list[Recipe]:
    tree, found = Tree(root, True), []
    if yolo.label_files(tree) or voc.label_files(tree) or _has_coco(root, tree, settings.get("encoding")):
        found.append(_recipe("images with boxes", "detect"))
    with suppress(UsageError):
        if any(mask_layouts.find_pairs(Scanner(), root, mask_layouts.Place(), mask_layouts.Place())):
            found.append(_recipe("images with masks", "segment"))
    if found:
        return found
    tables = [root / Path(settings["labels"]).expanduser()] if "labels" in settings else tables_in(root)
    is_settled = "labels" in settings or "targets" in settings
    for table in (one for one in tables if not is_beside_the_data(one.name)):
        with suppress(UsageError, OSError):  # such as the metadata of a download
            header, rows = _first_rows(table, table.name, settings)
            for folder, column in _folders_of_listed_images(root, header, rows):
                choice = [f"data.labels={os.path.relpath(table, root / folder)}"] * bool(folder or len(tables) > 1)
                recipes = _for_listed_images([title for title in header if title != column], rows, settings, *choice)
                found += [recipe._replace(folder=folder) for recipe in recipes]
                is_settled |= has_name([*header, *_named_columns(settings)], None, *LABEL_NAMES)
    # A table without a column of labels may only say who took each photo.
    return found + [_recipe("images in class folders", "probe")] * (has_class_folders and not (found and is_settled))


def _folders_of_listed_images(root: Path, header: list[str], rows: Cells) -> list[tuple[str, str]]:
    """From which a table's paths start, with their column. A table often lies beside the folder of its images."""
    for folders in [""], sorted(one.name for one in root.glob("[!.]*") if one.is_dir()):
        columns = {folder: _column_of_a_present_file(Image(root / folder), rows) for folder in folders}
        found = [(folder, column) for folder, column in columns.items() if column]
        if found := [one for one in found if SPLIT_NAMES.get(one[0].lower(), "train") == "train"]:
            return found
    return [("", column) for column in [_column_of_files(Image(root), header, rows)] if column]


def _has_coco(root: Path, tree: Tree, encoding: str | None) -> bool:
    with suppress(UsageError):
        return any(coco.documents(root, tree.files(".json"), encoding))
    return False


def _for_listed_images(header: list[str], rows: Cells, settings: Mapping[str, str], *overrides: str) -> list[Recipe]:
    """Whole numbers may be classes or counts, unless their column's name or their variety tells."""
    classes = _recipe("images with a table of classes", "probe", "data=manifest", *overrides)
    numbers = _recipe("images with a table of numbers", "regress", *overrides)
    if "label_column" in settings or "targets" in settings:
        return [numbers if "targets" in settings else classes]
    if not (others := [name for name in header if simplified(name) not in _NOT_TARGETS]):
        return []
    named = [name for name in others if has_name([name], None, *LABEL_NAMES)]
    columns = [[_number(row.get(name)) for row in rows if not is_empty(row.get(name))] for name in named or others]
    # A few cells such as N/A do not turn numbers into classes.
    mostly_numbers = (column for column in columns if 2 * column.count(None) < len(column))
    values = [value for column in mostly_numbers for value in column if value is not None and math.isfinite(value)]
    if not values:
        return [classes]
    if not all(value.is_integer() for value in values):
        return [numbers]
    return [classes] if named and simplified(named[0]) != "target" else [classes, numbers]


def _for_tables(root: Path, settings: Mapping[str, str], scratch: Path) -> list[Recipe]:
    tables, _ = find_tables(str(root), (*Encoder.endings[:1], CONLL[:-1], *Encoder.endings[1:], PLAIN))
    table = next((one for one in tables if one.split == "train"), tables[0])
    name = table.name.lower()
    with fetched(table, scratch) as path:
        if name.endswith(CONLL) and _is_conll(path, settings.get("encoding")):
            return [_ENTITIES]
        if name.endswith(PLAIN):
            has_classes = len(_class_folders(Path(one.name) for one in tables)) > 1
            return [
                _recipe("texts in class folders", "text_classify") if has_classes else _recipe("a corpus", "char_gpt")
            ]
        header, rows = _first_rows(path, table.name, settings)
    if _holds_images(rows):
        return [_recipe("shards of images", "probe", "data=shards")]
    if _holds_spans(rows):
        return [_ENTITIES]
    shards = ["data=shards"] * name.endswith(TARS)
    counts = [title for title in header if all(_number(row.get(title)) is not None for row in rows)]
    titles = [title for title in header if not (title in counts and has_name([title], _ENTITY_COLUMNS))]
    found = _by_columns([*titles, *_named_columns(settings)], *shards)
    folder = root if root.is_dir() else root.parent
    if _column_of_files(Audio(folder), header, rows):
        found.insert(0, _recipe("a table of audio clips", "audio"))
    elif column := _column_of_files(Image(folder), header, rows):
        found[:0] = _for_listed_images([title for title in header if title != column], rows, settings)
    if not found and len(header) == 1 and Text().is_in(header):
        return [_recipe("a corpus", "char_gpt", *shards)]
    if not found:
        raise UsageError(
            f"No recipe knows the columns of {table.name}: {listing(header, most=12)}. Name them, as in "
            "data.text_column=NAME data.label_column=NAME. For texts without labels, add experiment=char_gpt."
        )
    return found


def _named_columns(settings: Mapping[str, str]) -> list[str]:
    """`data.text_column=ticket` says that there is a text, as a column called `text` would."""
    return [key.removesuffix("_column") for key in settings if key.endswith("_column")]


def _by_columns(header: list[str], *overrides: str) -> list[Recipe]:
    if has_name(header, "chosen") and has_name(header, "rejected"):
        return [_recipe("chosen and rejected answers", "dpo")]
    if has_name(header, _ENTITY_COLUMNS):
        return [_ENTITIES]
    has_labels = has_name(header, None, *LABEL_NAMES)
    fitting = {
        _recipe("labelled texts", "text_classify", *overrides): has_labels and Text(finds_pairs=True).is_in(header),
        _recipe("chats, or prompts with answers", "sft", *overrides): Messages().is_in(header),
        _recipe("queries with documents", "embed"): are_pairs(header) and not has_labels,
    }
    return [recipe for recipe, fits in fitting.items() if fits]


def _first_rows(path: Path, name: str, settings: Mapping[str, str]) -> tuple[list[str], Cells]:
    def is_header(cells: list[str]) -> bool:
        return bool(_by_columns(cells)) or any(kind(path.parent).is_in(cells) for kind in (Image, Audio))

    options = ReadOptions(encoding=settings.get("encoding"), sheet=settings.get("sheet"), is_header=is_header)
    with open_table(path, options, name) as rows:
        titles = {column: rows.aliases.get(column, column) for column in rows.columns}
        first = [{titles.get(key, key): cell for key, cell in row.cells.items()} for row in islice(rows, _ROWS_SEEN)]
        return list(titles.values()), first


def _column_of_files(kind: Image, header: list[str], rows: Cells) -> str | None:
    """By the endings in its cells, or for names without one, by whether the first row's file is there."""
    for name in header:
        if 2 * sum(kind.is_file_name(str(row.get(name)).strip()) for row in rows) > len(rows):
            return name
    return _column_of_a_present_file(kind, rows)


def _column_of_a_present_file(kind: Image, rows: Cells) -> str | None:
    with suppress(UsageError, BadRow, IndexError):
        binding = kind.bind(MemoryRows(rows[0]), ())
        return binding.sources[0] if kind.is_file_name(os.fsdecode(binding.parse(rows[0]))) else None
    return None


def _holds_images(rows: Cells) -> bool:
    """Parquet has them as bytes, or as Hugging Face's pair of bytes and a path."""
    cells = rows[0].items() if rows else ()
    named = (cell for name, cell in cells if is_image_name(f".{name}") or name.lower() in ("image", "img"))
    return any(isinstance(cell.get("bytes") if isinstance(cell, dict) else cell, Blob | bytes) for cell in named)


def _holds_spans(rows: Cells) -> bool:
    """As doccano and Label Studio write them under `label`."""
    lists = (
        cell for row in rows for name, cell in row.items() if name in ("label", "labels") and isinstance(cell, list)
    )
    return any(isinstance(item, list | dict) for cell in lists for item in cell)


def _is_conll(path: Path, encoding: str | None) -> bool:
    lines = (line.split() for line in islice(read_lines(path, encoding), _ROWS_SEEN))
    tagged = Counter(len(words) > 1 and bool(TAG.fullmatch(words[-1])) for words in lines if words)
    return tagged[True] > 2 * tagged[False]


def _number(cell: Any) -> float | None:
    with suppress(ValueError):
        return float(str(cell).replace(",", "."))
    return None

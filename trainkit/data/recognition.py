"""Which recipes suit the data at a path. Only the names of its files, and a table's first rows, are read."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from trainkit.data.audio.decoding import EXTENSIONS as AUDIO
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
from trainkit.data.readers.formats import PLAIN, TARS, open_rows
from trainkit.data.readers.locating import ShardFile, find_tables
from trainkit.data.readers.rows import Blob, ReadOptions
from trainkit.data.readers.scanning import Scanner, is_image_name
from trainkit.data.shards.unpacking import fetched
from trainkit.data.spelling import simplified
from trainkit.data.splits import SPLIT_NAMES
from trainkit.data.text.encoder import Encoder
from trainkit.foundations.errors import UsageError, listing
from trainkit.foundations.text_files import read_lines

_FILES_SEEN = 5000
_ROWS_SEEN = 200
_NOT_TARGETS = ("split", "set", "subset", "group", "id", "index")
Cells = Sequence[dict[str, Any]]


class Recipe(NamedTuple):
    found: str
    """Completes "PATH holds …"."""
    overrides: tuple[str, ...]


_ENTITIES = Recipe("texts with entities", ("experiment=ner",))


def recipes_for(path: Path, options: ReadOptions, scratch: Path) -> list[Recipe]:
    """All that fit. Raises `UsageError` if none does."""
    names = list(islice(_names_under(path), _FILES_SEEN))
    clips, images = (sum(map(test, names)) for test in (lambda name: name.lower().endswith(AUDIO), is_image_name))
    texts = sum(name.lower().endswith((*Encoder.endings[0], *PLAIN)) for name in names)
    if clips > max(images, 1):
        return [_recipe("audio clips", "audio")]
    if images > 1 and 4 * images > texts:  # YOLO has a text for each image
        return _for_images(path, options)
    tables, _ = find_tables(str(path), (*Encoder.endings[:1], CONLL[:-1], *Encoder.endings[1:], PLAIN))
    table = next((one for one in tables if one.split == "train"), tables[0])
    with fetched(table, scratch) as file:
        return _for_text(file, table, len({Path(one.name).parent.name for one in tables} - {"", *SPLIT_NAMES}), options)


def _recipe(found: str, experiment: str, *overrides: str) -> Recipe:
    return Recipe(found, (f"experiment={experiment}", *overrides))


def _names_under(path: Path) -> Iterator[str]:
    for _, folders, names in os.walk(path, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (name for name in names if not name.startswith("."))


def _for_images(root: Path, options: ReadOptions) -> list[Recipe]:
    tree, found = Tree(root, True), []
    if yolo.label_files(tree) or voc.label_files(tree) or _has_coco(root, tree, options):
        found.append(_recipe("images with boxes", "detect"))
    with suppress(UsageError):
        if any(mask_layouts.find_pairs(Scanner(), root, mask_layouts.Place(), mask_layouts.Place())):
            found.append(_recipe("images with masks", "segment"))
    for table in () if found else tables_in(root):
        with suppress(UsageError):  # such as the metadata of a download
            header, rows = _first_rows(table, table.name, options)
            if _lists(Image, header, rows):
                found += _for_listed_images(header, rows, *[f"data.labels={table.name}"] * (len(tables_in(root)) > 1))
    return found or [_recipe("images in class folders", "probe")]


def _has_coco(root: Path, tree: Tree, options: ReadOptions) -> bool:
    with suppress(UsageError):
        return any(coco.documents(root, tree.files(".json"), options.encoding))
    return False


def _for_listed_images(header: list[str], rows: Cells, *overrides: str) -> list[Recipe]:
    """Whole numbers may be classes or counts, unless their column's name or their variety tells."""
    classes = _recipe("images with a table of classes", "probe", "data=manifest", *overrides)
    numbers = _recipe("images with a table of numbers", "regress", *overrides)
    others = [name for name in header if not _lists(Image, [name], rows) and simplified(name) not in _NOT_TARGETS]
    named = [name for name in others if has_name([name], None, *LABEL_NAMES)]
    columns = [[_number(row.get(name)) for row in rows if not is_empty(row.get(name))] for name in named or others]
    values = [value for column in columns if None not in column for value in column]
    if not values:
        return [classes]
    if not all(value.is_integer() for value in values):  # type: ignore[union-attr]
        return [numbers]
    return [classes] if named and simplified(named[0]) != "target" else [classes, numbers]


def _for_text(path: Path, table: ShardFile, folders: int, options: ReadOptions) -> list[Recipe]:
    name = table.name.lower()
    if name.endswith(CONLL) and _is_conll(path, options):
        return [_ENTITIES]
    if name.endswith(PLAIN):
        return [_recipe("texts in class folders", "text_classify") if folders > 1 else _recipe("a corpus", "char_gpt")]
    header, rows = _first_rows(path, table.name, options)
    if _lists(Audio, header, rows):
        return [_recipe("a table of audio clips", "audio")]
    if _lists(Image, header, rows):
        return _for_listed_images(header, rows)
    if _holds_images(rows):
        return [_recipe("shards of images", "probe", "data=shards")]
    if _holds_spans(rows):
        return [_ENTITIES]
    shards = ["data=shards"] * name.endswith(TARS)
    if found := _by_columns(header, *shards):
        return found
    if Text().is_in(header) and len(header) == 1:
        return [_recipe("a corpus", "char_gpt", *shards)]
    raise UsageError(
        f"No recipe knows the columns of {table.name}: {listing(header, most=12)}. Choose one, and name its columns, "
        "as in experiment=text_classify data.text_column=NAME data.label_column=NAME."
    )


def _by_columns(header: list[str], *overrides: str) -> list[Recipe]:
    if has_name(header, "chosen") and has_name(header, "rejected"):
        return [_recipe("chosen and rejected answers", "dpo")]
    if has_name(header, ["tokens", "words", "entities", "spans", "annotations"]):
        return [_ENTITIES]
    has_labels = has_name(header, None, *LABEL_NAMES)
    fitting = {
        _recipe("labelled texts", "text_classify", *overrides): has_labels and Text(finds_pairs=True).is_in(header),
        _recipe("chats, or prompts with answers", "sft", *overrides): Messages().is_in(header),
        _recipe("queries with documents", "embed"): are_pairs(header) and not has_labels,
    }
    return [recipe for recipe, fits in fitting.items() if fits]


def _first_rows(path: Path, name: str, options: ReadOptions) -> tuple[list[str], Cells]:
    def is_header(cells: list[str]) -> bool:
        return bool(_by_columns(cells)) or any(kind(path.parent).is_in(cells) for kind in (Image, Audio))

    with open_rows(path, replace(options, is_header=is_header), name) as rows:
        return list(rows.columns), [dict(row.cells) for row in islice(rows, _ROWS_SEEN)]


def _lists(kind: type[Image], header: list[str], rows: Cells) -> bool:
    """By the endings in its cells, or for names without one, by the column's title."""
    listing_rows = sum(any(kind.is_file_name(str(row.get(name)).strip()) for name in header) for row in rows)
    return 2 * listing_rows > len(rows) or (has_name(header, ["image_id", "image_name"]) and kind is Image)


def _holds_images(rows: Cells) -> bool:
    cells = rows[0].items() if rows else ()
    return any(
        isinstance(cell, Blob) and (is_image_name(f".{name}") or name in ("image", "img")) for name, cell in cells
    )


def _holds_spans(rows: Cells) -> bool:
    """As doccano and Label Studio write them under `label`."""
    lists = (
        cell for row in rows for name, cell in row.items() if name in ("label", "labels") and isinstance(cell, list)
    )
    return any(isinstance(item, list | dict) for cell in lists for item in cell)


def _is_conll(path: Path, options: ReadOptions) -> bool:
    lines = (line.split() for line in islice(read_lines(path, options.encoding), _ROWS_SEEN))
    tagged = Counter(len(words) > 1 and bool(TAG.fullmatch(words[-1])) for words in lines if words)
    return tagged[True] > 2 * tagged[False]


def _number(cell: Any) -> float | None:
    with suppress(ValueError):
        return float(str(cell).replace(",", "."))
    return None

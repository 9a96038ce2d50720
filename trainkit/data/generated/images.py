"""Coloured shapes on a plain background, with classes, masks, boxes or numbers."""

import csv
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

from PIL import Image, ImageDraw

_KINDS = ("circle", "square", "triangle")
_COUNTS = {"train": 60, "test": 15}


class _Shape(NamedTuple):
    kind: int
    box: tuple[int, int, int, int]


class _Scene(NamedTuple):
    split: str
    name: str
    image: Image.Image
    shapes: list[_Shape]


def classes(root: Path) -> None:
    for scene in _scenes(side=128, cells=1):
        _save(scene.image, root / scene.split / _KINDS[scene.shapes[0].kind] / f"{scene.name}.jpg")


def masks(root: Path) -> None:
    for scene in _scenes(side=128, cells=2):
        mask = Image.new("L", scene.image.size)
        for shape in scene.shapes:
            _draw(mask, shape, shape.kind + 1)
        _save(scene.image, root / scene.split / "images" / f"{scene.name}.jpg")
        _save(mask, root / scene.split / "masks" / f"{scene.name}.png")
    (root / "classes.txt").write_text("\n".join(["background", *_KINDS, ""]))


def boxes(root: Path) -> None:
    side = 256
    for scene in _scenes(side, cells=3):
        lines = []
        for kind, (left, top, right, bottom) in scene.shapes:
            numbers = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
            lines.append(" ".join([str(kind), *(f"{number / side:.5f}" for number in numbers)]))
        _save(scene.image, root / scene.split / "images" / f"{scene.name}.jpg")
        (root / scene.split / "labels").mkdir(exist_ok=True)
        (root / scene.split / "labels" / f"{scene.name}.txt").write_text("\n".join([*lines, ""]))
    (root / "classes.txt").write_text("\n".join([*_KINDS, ""]))


def numbers(root: Path) -> None:
    rows: list[tuple[object, ...]] = [("path", "split", "width")]
    for scene in _scenes(side=128, cells=1):
        path, (left, _, right, _) = f"{scene.split}/{scene.name}.jpg", scene.shapes[0].box
        _save(scene.image, root / path)
        rows.append((path, scene.split, (right - left) / 10))
    with (root / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def _scenes(side: int, cells: int) -> Iterator[_Scene]:
    """Each shape has its own cell of a grid, so none hides another."""
    draw, cell = Random(0), side // cells
    for split, count in _COUNTS.items():
        for number in range(count):
            image = Image.new("RGB", (side, side), _colour(draw, 190, 255))
            shapes: list[_Shape] = []
            for place in draw.sample(range(cells**2), draw.randint(1, cells**2 // 2 + 1)):
                size = draw.randint(cell * 4 // 10, cell * 8 // 10)
                left, top = (cell * one + draw.randint(2, cell - size - 2) for one in divmod(place, cells))
                shapes.append(_Shape((number + len(shapes)) % len(_KINDS), (left, top, left + size, top + size)))
                colour = list(_colour(draw, 0, 150 if cells == 1 else 70))
                if cells > 1:  # with a hue for each kind, a short run learns enough to show
                    colour[shapes[-1].kind] += 130
                _draw(image, shapes[-1], tuple(colour))
            yield _Scene(split, f"{number:03}", image, shapes)


def _colour(draw: Random, low: int, high: int) -> tuple[int, ...]:
    return tuple(draw.randint(low, high) for _ in "RGB")


def _draw(image: Image.Image, shape: _Shape, fill: int | tuple[int, ...]) -> None:
    pen, (left, top, right, bottom) = ImageDraw.Draw(image), shape.box
    right, bottom = right - 1, bottom - 1  # Pillow includes the far edge
    if _KINDS[shape.kind] == "triangle":
        pen.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], fill)
    else:
        (pen.ellipse if _KINDS[shape.kind] == "circle" else pen.rectangle)((left, top, right, bottom), fill)


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90)

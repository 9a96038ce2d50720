"""Messages to a made-up shop, with labels, entities, answers or matching documents."""

import csv
import json
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

_PRODUCTS = ("kettle", "lamp", "tent", "camera", "sofa", "printer", "bicycle", "guitar", "heater", "desk", "fan", "rug")
_PEOPLE = ("Ada Lane", "Omar", "Mei Chen", "Lucas", "Priya Rao", "Ingrid", "Tom Baker", "Sofia")
_CITIES = ("Paris", "Lagos", "New York", "Osaka", "Lima", "Berlin", "Cape Town")
_COMPLAINTS = {
    "billing": ("I was charged twice for the {}.", "The invoice for my {} is wrong.", "Why did the {} cost so much?"),
    "delivery": ("My {} has not arrived.", "When will you ship the {}?", "The courier lost my {}."),
    "repair": ("My {} is broken.", "The {} fell apart after a day.", "Can you fix my {}?"),
}
_OPENINGS = ("", "Hello. ", "Please help. ")
_TEST_SHARE = 0.15


class _Ticket(NamedTuple):
    text: str
    team: str
    product: str

    @property
    def answer(self) -> str:
        return f"Our {self.team} team will write to you about the {self.product}."


def labelled(root: Path) -> None:
    _write(root, ".csv", ({"text": ticket.text, "label": ticket.team} for ticket in _tickets()))


def chats(root: Path) -> None:
    turns = ({"user": ticket.text, "assistant": ticket.answer} for ticket in _tickets(120))
    rows = ({"messages": [{"role": role, "content": text} for role, text in one.items()]} for one in turns)
    _write(root, ".jsonl", rows)


def preferences(root: Path) -> None:
    rejected = "That is not our problem, so please do not write to us about the {} again."
    rows = (
        {"prompt": one.text, "chosen": one.answer, "rejected": rejected.format(one.product)} for one in _tickets(90)
    )
    _write(root, ".jsonl", rows)


def pairs(root: Path) -> None:
    article = "How to reach the {0.team} team about a {0.product}"
    _write(root, ".csv", ({"query": ticket.text, "document": article.format(ticket)} for ticket in _tickets()))


def entities(root: Path) -> None:
    draw, rows = Random(0), []
    for ticket in _tickets(200):
        person, city = draw.choice(_PEOPLE), draw.choice(_CITIES)
        form = draw.choice(["{text} This is {person} in {city}.", "{person} writes from {city}: {text}"])
        text = form.format(text=ticket.text, person=person, city=city)
        names = {"PERSON": person, "CITY": city, "PRODUCT": ticket.product}
        spans = sorted((text.index(name), text.index(name) + len(name), label) for label, name in names.items())
        rows.append({"text": text, "label": spans})
    _write(root, ".jsonl", rows)


def corpus(root: Path) -> None:
    (root / "book.txt").write_text("".join(f"CUSTOMER: {one.text}\nSHOP: {one.answer}\n\n" for one in _tickets()))


def _tickets(count: int | None = None) -> list[_Ticket]:
    """No text comes twice, so the splits share none."""
    tickets = [
        _Ticket(opening + complaint.format(name), team, name)
        for team, complaints in _COMPLAINTS.items()
        for opening, complaint, name in product(_OPENINGS, complaints, _PRODUCTS)
    ]
    Random(0).shuffle(tickets)
    return tickets[:count]


def _write(root: Path, ending: str, rows: Iterable[Mapping[str, Any]]) -> None:
    rows = list(rows)
    tested = round(_TEST_SHARE * len(rows))
    for split, own in ("train", rows[tested:]), ("test", rows[:tested]):
        with (root / f"{split}{ending}").open("w", newline="") as file:
            if ending == ".csv":
                csv.writer(file).writerows([own[0].keys(), *(row.values() for row in own)])
            else:
                file.writelines(json.dumps(row) + "\n" for row in own)

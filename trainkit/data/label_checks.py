"""Notices names that are probably not classes. What is nearly sure to be a slip is refused, and the rest warned of."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping

from trainkit.data.columns.class_label import ClassLabel
from trainkit.data.splits import SPLIT_NAMES, split_in_name
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, listing

IF_MEANT = "If that is meant, set data.verbatim_labels=true."
_MISSING = ("nan", "<na>", "null", "\\n", "undefined")
"""How programs write a missing value."""
_MAY_BE_MISSING = ("na", "n/a", "?", "-")
_WORD_TAGS = re.compile(r"(?:(?:O|[BIESLU]-\S+)(?: |$))+")
_MARKUP = re.compile(r"[\x00-\x1f\ufffd]|</?[a-z]{1,4}>.|.</[a-z]+>|&(nbsp|amp|quot)|\*\*\w|\w\*\*")
_ENOUGH_SAMPLES_TO_WARN = 8
_ENOUGH_SAMPLES_TO_REFUSE = 20


def check_classes(examples: Mapping[str, str], samples: int, multi_label: bool, column: ClassLabel, noun: str) -> None:
    """`examples` has a sample for each class, and `noun` is what the samples are called."""
    if all(map(_WORD_TAGS.fullmatch, examples)) and any(re.search(r"\bB-", name) for name in examples):
        raise UsageError(
            f"The labels ({listing(examples, most=3)}) are tags for single words, which a classifier of whole {noun} "
            f"cannot learn. For named entities, use experiment=ner. {IF_MEANT}"
        )
    _check_count(len(examples), samples, examples, multi_label, noun)
    check_names(examples, "class")
    _check_split_names(list(examples))
    if column.multi_label is not False and not column.separator and column.required:
        _point_out_joined_tags(set(examples), multi_label)


def check_names(examples: Mapping[str, str], kind: str) -> None:
    """Of classes or groups. `examples` has a sample for each name."""
    for name in [name for name in examples if name.casefold() in _MISSING][:1]:
        raise UsageError(f"The {kind} {name!r} ({examples[name]}) is a missing value. Fill it in. {IF_MEANT}")
    for name in [name for name in examples if name.casefold() in _MAY_BE_MISSING or name == "None"][:1]:
        terminal.warn(f"The {kind} {name!r} ({examples[name]}) looks like a missing value. Fill it in. {IF_MEANT}")
    for name in [name for name in examples if _MARKUP.search(name)][:1]:
        terminal.warn(f"The {kind} {name!r} ({examples[name]}) has formatting codes in it. Remove them. {IF_MEANT}")
    if pair := _alike(examples, _same_spelling):
        raise UsageError(f"{pair} look like one {kind} in two spellings. Spell them alike. {IF_MEANT}")
    if pair := _alike(examples, _similar_spelling):
        terminal.warn(f"{pair} may be one {kind} in two spellings. Spell them alike. {IF_MEANT}")


def joined_tags(names: Iterable[str], separator: str) -> list[str]:
    """The names that consist of other names, such as `rust scab` beside `rust` and `scab`."""
    known = set(names)
    parts = {name: _parts_of(name, separator) for name in known}
    return sorted(name for name in known if len(parts[name]) > 1 and set(parts[name]) <= known)


def _parts_of(name: str, separator: str) -> list[str]:
    return [part.strip() for part in name.split(separator) if part.strip()]


def _point_out_joined_tags(names: set[str], multi_label: bool) -> None:
    for separator in " ", ",", "+", "/", "&":
        joined = joined_tags(names, separator)
        parts = {part for name in names for part in _parts_of(name, separator)}
        if not joined and len(parts) < len(names):  # many names from a few words
            joined = sorted(name for name in names if len(_parts_of(name, separator)) > 1)
        if joined:
            if_one = "data.label_separator to what parts them" if multi_label else "data.multi_label=false"
            terminal.warn(
                f"{joined[0]!r} is taken for one class, but looks like several labels. If it is several, "
                f"set data.label_separator='{separator}'; if it is one, set {if_one}."
            )
            return


def _alike(examples: Mapping[str, str], reduce: Callable[[str], str]) -> str | None:
    seen: dict[str, str] = {}
    for name in examples:
        if (other := seen.setdefault(reduce(name), name)) != name:
            return f"{other!r} ({examples[other]}) and {name!r} ({examples[name]})"
    return None


def _same_spelling(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).strip()
    name = name.rstrip(".,;:!?。") or name
    if len(name) == 1:  # single letters may well be a set of characters
        return name
    if whole := re.fullmatch(r"(-?\d+)[.,]0+", name):
        return whole[1]
    return re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])", " ", name.casefold())


def _similar_spelling(name: str) -> str:
    name = _same_spelling(name)
    if len(name) == 1:
        return name
    if re.fullmatch(r"[-+−]?\d{1,15}(\.\d+e[-+]?\d+|e[-+]\d+)?", name):
        return f"{float(name.replace('−', '-')):.15g}"
    unaccented = re.sub("(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFKD", name))
    joined = re.sub(r"(?<=[^\W\d_])[ _-]|['\"’]", "", unaccented) if len(name) > 3 else unaccented
    return joined.removesuffix("s") if len(joined) > 3 else joined


def _check_count(classes: int, samples: int, names: Iterable[str], multi_label: bool, noun: str) -> None:
    problem = (
        f"There are {classes:,} classes for {samples:,} {noun} ({listing(names, most=3)}), so these may be "
        f"identifiers or measurements. Check data.root, and a table's data.label_column. {IF_MEANT}"
    )
    if samples >= _ENOUGH_SAMPLES_TO_REFUSE and classes >= 0.9 * samples and not multi_label:
        raise UsageError(problem)
    if samples >= _ENOUGH_SAMPLES_TO_WARN and classes > (0.9 if multi_label else 0.5) * samples:
        terminal.warn(problem)


def _check_split_names(names: list[str]) -> None:
    splits = {found[0] for name in names if (found := split_in_name(name))}
    if len(splits) > 1 and all(map(split_in_name, names)):
        raise UsageError(
            f"The classes would be {listing(names)}, which look like splits. Put class folders inside train, val "
            f"and test, or set a table's data.label_column. {IF_MEANT}"
        )
    # A train is also a vehicle.
    if suspects := [name for name in names if name.lower() in SPLIT_NAMES and name.lower() != "train"]:
        terminal.warn(f"{suspects[0]!r} is taken for a class, but looks like a split. Move it away. {IF_MEANT}")

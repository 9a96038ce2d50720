"""Plants faults in a copy of a labelled set, runs `trainkit audit` on it, and counts those that were found.

    python scripts/audit_trial.py PHOTOS [--seeds 3] [--foreign OTHER_PHOTOS] [overrides]
    python scripts/audit_trial.py TEXTS.csv [--seeds 3] [overrides]

Without --foreign, only labels are changed. With it, copies, foreign images and blank ones are added instead.
"""

import argparse
import csv
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from PIL import Image

CHANGED_SHARE = 0.05
PLANTED_OF_A_KIND = 20


def other_label(label, labels, generator):
    return generator.choice(sorted(set(labels) - {label}))


def change_folders(source, root, generator):
    shutil.copytree(source, root)
    images = sorted(root.rglob("*.jpg"))
    classes = {image.parent.name for image in images}
    changed = generator.sample(images, round(CHANGED_SHARE * len(images)))
    moved = [
        image.rename(image.parents[1] / other_label(image.parent.name, classes, generator) / image.name)
        for image in changed
    ]
    return {str(image.relative_to(root)) for image in moved}


def change_table(source, path, generator):
    """The table has a text and then a label in each row."""
    with source.open(newline="", encoding="utf-8") as file:
        titles, *rows = ([" ".join(text.split()), label] for text, label in csv.reader(file))
    classes = {label for _, label in rows}
    changed = generator.sample(range(len(rows)), round(CHANGED_SHARE * len(rows)))
    for row in changed:
        rows[row][1] = other_label(rows[row][1], classes, generator)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([titles, *rows])
    return {f"{path.name}, line {row + 2}" for row in changed}


def plant_images(source, root, foreign, generator):
    """Each new file's name starts with its kind."""

    def cropped(image):
        left, top, right, bottom = (generator.uniform(0, 0.1) * side for side in image.size * 2)
        return image.crop((left, top, image.width - right, image.height - bottom))

    shutil.copytree(source, root)
    others = generator.sample(sorted(foreign.rglob("*.jpg")), PLANTED_OF_A_KIND)
    makers = {
        "halved": (lambda image: image.reduce(2), 90),
        "recompressed": (lambda image: image, 20),
        "cropped": (cropped, 75),
        "foreign": (lambda _: Image.open(others.pop()), 90),
        "blank": (lambda image: Image.new("RGB", image.size, tuple(generator.choices(range(256), k=3))), 90),
    }
    images = sorted(root.rglob("*.jpg"))
    for kind, (make, quality) in makers.items():
        for original in generator.sample(images, PLANTED_OF_A_KIND):
            make(Image.open(original)).save(
                generator.choice(images).with_name(f"{kind}-{original.name}"), quality=quality
            )
    return list(makers)


def audit(root, overrides):
    output = root.with_name("audit.csv")
    command = [sys.executable, "-m", "trainkit", "audit", f"data.root={root}", *overrides, "--output", output]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with output.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def count_planted(kinds, findings):
    counts = Counter()
    for row in (row for row in findings if row["issue"] != "label"):
        names = [Path(row[column]).name for column in ("path", "duplicate_of")]
        planted = [kind for kind in kinds for name in names if name.startswith(f"{kind}-")]
        counts[f"{planted[0] if planted else 'not planted'} as {row['issue']}"] += 1
    return dict(sorted(counts.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--foreign", type=Path)
    arguments = parser.parse_intermixed_args()
    for seed in range(arguments.seeds):
        generator = random.Random(seed)
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, arguments.source.name)
            if arguments.foreign:
                kinds = plant_images(arguments.source, root, arguments.foreign, generator)
                print(f"{PLANTED_OF_A_KIND} of each kind:", count_planted(kinds, audit(root, arguments.overrides)))
                continue
            changed = (change_folders if arguments.source.is_dir() else change_table)(arguments.source, root, generator)
            findings = audit(root, arguments.overrides)
            found = changed & {row["path"] for row in findings[: 2 * len(changed)] if row["issue"] == "label"}
            print(f"{len(found)} of {len(changed)} changed labels are in the first {2 * len(changed)} findings")


if __name__ == "__main__":
    main()

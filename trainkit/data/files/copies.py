"""Each node may have its own copy of the data. If they differed, a sample's number would mean two things."""

import hashlib
from collections.abc import Callable

import numpy as np

from trainkit.data.files.node import Node
from trainkit.data.image.store import Store
from trainkit.data.readers.listing import Listing
from trainkit.foundations.errors import UsageError


def agreed_listing(node: Node, list_files: Callable[[], Listing]) -> Listing:
    """One rank of each node lists the files. All get the list, if every node has the same. Collective."""
    own = node.on_leader(list_files)
    root = node.among(node.group.gather(own.root if own else None))[0]
    agreed = node.group.from_main(own if node.group.rank == 0 else None)
    assert agreed is not None and root is not None
    _refuse_any(node, _difference(own, agreed) if own and own is not agreed else None)
    agreed.root = root
    return agreed


def refuse_other_contents(node: Node, store: Store) -> None:
    """Collective."""
    own = store.scan.checksums
    if len(set(node.group.gather(hashlib.sha256(own.tobytes()).digest()))) == 1:
        return
    differences = np.argwhere(own != node.group.from_main(own))
    problem = None
    if len(differences):
        file, is_mask = differences[0].tolist()
        names = store.files.masks if is_mask and store.files.masks else store.files.images
        problem = store.scan.problems.get(file) or f"{names[file]} has other content"
    _refuse_any(node, problem)


def _difference(own: Listing, agreed: Listing) -> str | None:
    if (own.images, own.masks) != (agreed.images, agreed.masks):
        here, there = {*own.images, *own.masks}, {*agreed.images, *agreed.masks}
        if there - here:
            return f"{min(there - here)} is missing"
        return f"there is also {min(here - there)}" if here - there else "the files are paired otherwise"
    if not own.has_the_cells_of(agreed):
        return "the labels, splits or groups differ"
    return None


def _refuse_any(node: Node, problem: str | None) -> None:
    for rank, found in enumerate(node.group.gather(problem)):
        if found:
            raise UsageError(
                f"The data on {node.name_of(rank)} is not the same as on {node.name_of(0)}: {found.rstrip('.')}. "
                "Give every node the same copy."
            )

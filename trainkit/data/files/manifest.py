"""`data=manifest`: images, and a table with their labels."""

from dataclasses import dataclass

from trainkit.data.files.label_table import LabelTable
from trainkit.data.files.labelled import LabelledImages
from trainkit.data.readers.listing import Listing


@dataclass(kw_only=True)
class Manifest(LabelTable, LabelledImages):
    """Images listed with their labels in a table: CSV, Excel, JSON Lines, Parquet, or columns between spaces."""

    def list_files(self) -> Listing:
        return self.list_table(guesses_groups=self.group_by != "none")

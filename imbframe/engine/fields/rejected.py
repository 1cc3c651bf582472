"""A tally of a table's rows and values that could not be used."""

from collections.abc import Iterator

from imbframe.engine.fields.batch import Faults
from imbframe.engine.fields.schema import Schema
from imbframe.errors import listing


class RejectedRows:
    """Counts the rejected rows, and describes the first."""

    def __init__(self) -> None:
        self.count, self.first = 0, ""

    def add(self, faults: Faults, first_row: int) -> None:
        if faults and not self.count:
            self.first = f"row {first_row + min(faults)}, counting from 0: {faults[min(faults)]}"
        self.count += len(faults)

    def sentences(self, schema: Schema) -> Iterator[str]:
        """Warnings of them, and of the values that the schema could not read."""
        if counts := [f"{count:,} of {name}" for name, count in schema.unreadable.most_common()]:
            yield f"Values that could not be read, and were missing: {listing(counts)}."
        if self.count:
            yield f"{self.count:,} rows could not be used. The first is {self.first}."

"""Write a small file, and read a whole table back as plain lists."""

from pathlib import Path

from imbframe.io.tables import TableOptions, open_table


def write(folder, content, name="data"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(path, size=1000, **options):
    """Each column's values, with None for NaN."""
    with open_table(Path(path), TableOptions(**options)) as table:
        columns = {name: [] for name in table.columns}
        for batch in table.batches(size):
            for name, column in batch.items():
                if not isinstance(column, list):
                    column = [value if value == value else None for value in column.tolist()]
                columns.setdefault(name, []).extend(column)
    return columns


def same(left, right):
    """Equal in type too, where `==` takes 1, 1.0 and True for one value."""
    return repr(left) == repr(right)

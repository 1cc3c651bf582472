"""The DuckDB database through which CSV and Parquet are read."""

from functools import cache
from typing import Any

lazy import duckdb

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_file_cache": False,
    "temp_directory": "",
    "threads": 1,
}


def query(sql: str, *parameters: Any) -> list[Any]:
    """The result's columns, as arrays or masked arrays. Raises `ValueError`.

    A file is named `/dev/fd/N`, since DuckDB would expand patterns in its own name.
    """
    try:
        with _database().cursor() as cursor:
            cursor.execute("SET enable_progress_bar = false")
            return list(cursor.execute(sql, parameters).fetchnumpy().values())
    except duckdb.Error as error:
        raise ValueError(str(error).partition("\n")[0]) from None


@cache
def _database() -> Any:
    return duckdb.connect(config=_SETTINGS).execute("SET GLOBAL TimeZone = 'UTC'")

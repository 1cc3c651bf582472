"""A bounded cache of a function of one value."""

from collections.abc import Callable
from typing import Any


class BoundedCache[Result](dict[Any, Result]):
    """A bounded cache of a function, which is quicker to look up than `lru_cache`."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        self._function = function

    def __missing__(self, value: Any) -> Result:
        result = self._function(value)
        if len(self) > 100_000:
            self.clear()
        if len(str(value)) <= 100:
            self[value] = result
        return result

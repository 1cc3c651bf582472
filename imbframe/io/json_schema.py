"""Validation of a record against a JSON Schema."""

from collections.abc import Callable
from typing import Any

import jsonschema_rs
import msgspec

from imbframe.values.columns import decode_object


def json_schema_reader(text: str, referenced: dict[str, str]) -> Callable[[bytes], bytes]:
    """A function that returns a record as it is, or raises if the schema does not allow it.

    `referenced` has the text of each schema that this one may refer to. No other is fetched.
    """

    def retrieve(uri: str) -> Any:
        """`uri` is a reference's name, resolved against the id of the schema that has it."""
        for name in sorted(referenced, key=len, reverse=True):
            if uri == name or uri.endswith("/" + name.lstrip("./")):
                return msgspec.json.decode(referenced[name])
        raise ValueError("it is not among the schema's references in the registry")

    validator = jsonschema_rs.validator_for(
        msgspec.json.decode(text), validate_formats=False, retriever=retrieve
    )

    def read(body: bytes) -> bytes:
        try:
            validator.validate(decode_object(body))
        except jsonschema_rs.ValidationError as error:
            raise ValueError(error.message) from None
        return body

    return read

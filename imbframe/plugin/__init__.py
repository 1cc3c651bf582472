"""Exports what a plugin imports: the hook marker, and the types that hooks return."""

from imbframe.plugin.component import Component
from imbframe.plugin.hooks import (
    Codec,
    CodecUnavailable,
    Components,
    Token,
    TokenProvider,
    hookimpl,
)

__all__ = [
    "Codec",
    "CodecUnavailable",
    "Component",
    "Components",
    "Token",
    "TokenProvider",
    "hookimpl",
]

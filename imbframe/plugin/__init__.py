"""Exports what a plugin imports: the hook marker, and the types that hooks return."""

from imbframe.plugin.component import Component
from imbframe.plugin.features import (
    EACH_RECORD,
    WHOLE_STREAM,
    Events,
    FeatureBuilder,
    FeatureGroup,
    Profiles,
    Stream,
    Wording,
)
from imbframe.plugin.hooks import (
    Codec,
    CodecUnavailable,
    Components,
    Token,
    TokenProvider,
    hookimpl,
)

__all__ = [
    "EACH_RECORD",
    "WHOLE_STREAM",
    "Codec",
    "CodecUnavailable",
    "Component",
    "Components",
    "Events",
    "FeatureBuilder",
    "FeatureGroup",
    "Profiles",
    "Stream",
    "Token",
    "TokenProvider",
    "Wording",
    "hookimpl",
]

"""Specifies the hooks that a plugin implements. Each returns its components by name."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import pluggy

from imbframe.plugin.component import Component, Factory

hookspec = pluggy.HookspecMarker("imbframe")
hookimpl = pluggy.HookimplMarker("imbframe")

Components = Mapping[str, Component | Factory]


class Codec(Protocol):
    """Turns the value of a Kafka message into a record."""

    def decode(self, payload: bytes) -> dict[str, Any]:
        """Return the record's fields, using only the types that JSON has.

        Raise `ValueError` for an invalid payload, which becomes a dead letter, and
        `CodecUnavailable` when the same payload may work later.
        """


class CodecUnavailable(Exception):
    """A service that a codec needs is down. The daemon waits, and tries the message again."""


class Token(NamedTuple):
    """A bearer token for SASL/OAUTHBEARER.

    Attributes:
        value: The token itself.
        expires_at: The expiry, in seconds since 1970. A new token is requested before then.
        extensions: SASL extensions, which some managed clusters need.
    """

    value: str
    expires_at: float
    extensions: Mapping[str, str] | None = None


class TokenProvider(Protocol):
    """Fetches the tokens with which the Kafka clients authenticate."""

    def token(self) -> Token:
        """Return a valid token. It is called from the clients' threads, one call at a time."""


class Hooks(Protocol):
    """The hook specifications. A plugin implements at least one."""

    @hookspec
    def imbframe_samplers(self) -> Components:
        """Return factories of objects with `fit_resample(X, y)`."""

    @hookspec
    def imbframe_selectors(self) -> Components:
        """Return factories of objects with `fit(X, y)` and `transform(X)`."""

    @hookspec
    def imbframe_classifiers(self) -> Components:
        """Return factories of objects with `fit(X, y)`, `predict_proba(X)` and `classes_`.

        A stream learner also has `partial_fit(X, y)`, `get_state()` and `set_state(state)`.
        """

    @hookspec
    def imbframe_features(self) -> Components:
        """Return factories of objects with `groups(stream)`."""

    @hookspec
    def imbframe_codecs(self) -> Components:
        """Return factories of objects with `decode(payload)`."""

    @hookspec
    def imbframe_token_providers(self) -> Components:
        """Return factories of objects with `token()`."""

"""The hooks that a plugin implements. Each returns its components by name."""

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
        """Return the fields, as JSON would hold them.

        Raise `ValueError` for a payload that is at fault, which becomes a dead letter, and
        `CodecUnavailable` when the same payload may work later.
        """


class CodecUnavailable(Exception):
    """A service that a codec needs is down. The daemon waits, and tries the message again."""


class Token(NamedTuple):
    """A bearer token for SASL/OAUTHBEARER.

    Attributes:
        value: The token itself.
        expires_at: In seconds since 1970. A new one is asked for before then.
        extensions: SASL extensions, which some managed clusters need.
    """

    value: str
    expires_at: float
    extensions: Mapping[str, str] | None = None


class TokenProvider(Protocol):
    """Fetches the tokens with which Kafka's clients sign in."""

    def token(self) -> Token:
        """Return a valid token. It is called from the clients' threads, one call at a time."""


class Hooks(Protocol):
    @hookspec
    def imbframe_samplers(self) -> Components:
        """Objects with `fit_resample(X, y)`."""

    @hookspec
    def imbframe_selectors(self) -> Components:
        """Objects with `fit(X, y)` and `transform(X)`."""

    @hookspec
    def imbframe_classifiers(self) -> Components:
        """Objects with `fit(X, y)`, `predict_proba(X)` and `classes_`.

        A stream learner also has `partial_fit(X, y)`, `get_state()` and `set_state(state)`.
        """

    @hookspec
    def imbframe_codecs(self) -> Components:
        """Objects with `decode(payload)`."""

    @hookspec
    def imbframe_token_providers(self) -> Components:
        """Objects with `token()`."""

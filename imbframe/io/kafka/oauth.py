"""Tokens for SASL/OAUTHBEARER: the built-in provider, and the callback that clients are given."""

import logging
import threading
from pathlib import Path
from time import time

from imbframe.errors import UserError
from imbframe.plugin import Token, TokenProvider

log = logging.getLogger(__name__)

_REREAD_SECONDS, _RETRY_SECONDS = 30.0, 5.0


class TokenFile:
    """A bearer token in a file that another program renews."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def token(self) -> Token:
        if not (value := self._path.read_text(encoding="utf-8-sig").strip()):
            raise ValueError(f"{self._path} is empty")
        return Token(value, time() + _REREAD_SECONDS)


class TokenCallback:
    """The `oauth_cb` of all of a process's clients, which share one token.

    While the provider fails, they keep the last token and ask again every few seconds.
    """

    def __init__(self, provider: TokenProvider) -> None:
        self._provider, self._lock, self._failing = provider, threading.Lock(), False
        try:
            self._fetch()
        except Exception as error:
            raise UserError(f"The token provider failed: {error}.") from error

    def __call__(self, _config: str) -> tuple[str, float, str, dict[str, str]]:
        with self._lock:
            if time() >= self._stale_at:
                try:
                    self._fetch()
                except Exception as error:
                    if not self._failing:
                        log.warning("The token provider failed: %s. Trying again.", error)
                    self._failing = True
            value, expires_at, extensions = self._token
        # The client needs a principal's name, but brokers take it from the token.
        return value, max(expires_at, time() + _RETRY_SECONDS), "imbframe", dict(extensions or {})

    def _fetch(self) -> None:
        token = Token(*self._provider.token())
        self._stale_at = (time() + token.expires_at) / 2  # clients ask at 80% of its lifetime
        self._token, self._failing = token, False

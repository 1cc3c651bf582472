"""The key with which entities are hashed, which must stay the same for the life of a state."""

from hashlib import scrypt
from secrets import token_bytes
from typing import Any

from imbframe.engine.settings import EngineSettings
from imbframe.errors import UserError


class EntityKey:
    """The setting `entity_key`, of which only a check value is saved; or else a random key."""

    def __init__(self, settings: EngineSettings, state: dict[str, Any] | None) -> None:
        self._random: bytes = state["random"] if state else token_bytes(32)
        secret = settings.entity_key.get_secret_value().encode() if settings.entity_key else b""
        self.value = secret or self._random
        self._check = scrypt(secret, salt=self._random, n=2**12, r=8, p=1) if secret else None
        if state and state["is_used"] and state["check"] != self._check:
            was = "another entity_key" if state["check"] else "no entity_key"
            raise UserError(
                f"The state's entities were hashed with {was}, so none would be recognised. "
                "Restore that setting, or start with a new --state."
            )

    def get_state(self, *, is_used: bool) -> dict[str, Any]:
        return {"random": self._random, "check": self._check, "is_used": is_used}

"""Which parameters are secrets, and must be neither saved nor shown."""

import re
from typing import Any

# The names of parameters whose values must not be stored or shown.
SECRET = re.compile(
    r"pass(word|wd|phrase)|secret|credential|authorization|token$|^(pwd|auth)$|key[._]pem|jaas"
    r"|(api|access|private|licen[cs]e|signing|auth)[._-]?key|user[._]info|oauthbearer[._]config",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"(?<=://)[^/:@\s]*:(\S+)@")


def without_secrets(value: Any) -> Any:
    """Parameters without those whose names mark a secret, and without the passwords in URLs."""
    if isinstance(value, dict):
        return {k: without_secrets(v) for k, v in value.items() if not SECRET.search(str(k))}
    if isinstance(value, list):
        return list(map(without_secrets, value))
    return _URL_PASSWORD.sub("", value) if isinstance(value, str) else value


def secrets_in(value: Any, *, is_secret: bool = False) -> list[str]:
    """The values that `without_secrets` leaves out."""
    if isinstance(value, dict):
        inner = [(v, is_secret or bool(SECRET.search(str(k)))) for k, v in value.items()]
    elif isinstance(value, list):
        inner = [(v, is_secret) for v in value]
    else:
        return [str(value)] if is_secret else _URL_PASSWORD.findall(str(value))
    return [found for v, secret in inner for found in secrets_in(v, is_secret=secret)]

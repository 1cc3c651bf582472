"""The signature and the format number of what a learner publishes for its scorers."""

import hmac

FORMAT = 2


class Refused(ValueError):
    """A snapshot, or a message of profiles, that must not be used."""


class Signer:
    """An HMAC under `key` and the daemon's name; without a key, a checksum.

    A message that is signed for one `purpose` cannot pass for another.
    """

    def __init__(self, name: str, key: str, *purpose: str) -> None:
        self._key = "\0".join([name, key, *purpose]).encode()

    def digest(self, body: bytes | memoryview) -> bytes:
        return hmac.digest(self._key, body, "sha256")

    def verify(self, body: bytes | memoryview, digest: bytes) -> None:
        if not hmac.compare_digest(self.digest(body), digest):
            raise Refused("it is damaged, or of a learner with another name or snapshot_key")


def check_format(number: int) -> None:
    if number > FORMAT:
        raise Refused(f"it has format {number}: upgrade the scorers before the learner")

"""Keeps keys and passwords out of everything that is printed or written."""

import json
import os
import re
from collections.abc import Iterable
from urllib.parse import quote

HIDDEN = "***"
# Shorter values are placeholders such as EMPTY or ollama, which are also words that a model may use.
REAL_KEY_LENGTH = 12

_USER_INFO = re.compile(r"(?<=://)(?:(?!://)\S)*@")
_QUERY = re.compile(r"(://(?:(?!://)[^\s?])*\?)[^\s'\",\]]+")


class Scrubber:
    """Hides known secrets, also in the escaped forms in which a server would echo them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {
            form
            for secret in secrets
            if secret
            for form in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1], secret.replace("/", "\\/"))
        }
        longest_first = sorted(forms, key=len, reverse=True)
        self._keys = [form for form in longest_first if len(form) >= REAL_KEY_LENGTH]
        self._words = [form for form in longest_first if len(form) < REAL_KEY_LENGTH]

    def message(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, HIDDEN)
        for word in self._words:
            text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", HIDDEN, text)
        return text

    def reply(self, payload: bytes) -> bytes:
        for key in self._keys:
            payload = payload.replace(key.encode(), HIDDEN.encode())
        return payload


def redact(text: str) -> str:
    """The text without the user, password and query of its URLs, and without any *_API_KEY variable's value."""
    text = _QUERY.sub(rf"\1{HIDDEN}", _USER_INFO.sub(f"{HIDDEN}@", text))
    keys = (value.strip() for name, value in os.environ.items() if name.endswith("API_KEY"))
    return Scrubber(key for key in keys if len(key) >= REAL_KEY_LENGTH).message(text)

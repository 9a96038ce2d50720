"""Finds passwords and tokens in text and configs, so that they are neither stored nor sent."""

import re
from collections.abc import Mapping
from typing import Any

_HIDDEN = "***"
_PASSWORD_IN_URL = re.compile(r"(://[^\s/:]*:)(?!\d+/)\S+(?=@)")
_SECRET_OF_A_STORE = re.compile(r"(\b(?:s3a?|gc?s|az)://[^\s/:]*:)\S+(?=@)")
"""These have no ports, so digits and a slash may begin a secret."""
_TOKEN_IN_URL = re.compile(r"(https?://)[^\s/:@]+(?=@)")
_SECRET_IN_QUERY = re.compile(r"([?&;][\w-]*(?:password|pwd|secret|token|key|signature|sig)=)[^\s&;]+", re.IGNORECASE)
# Not every "token": a tokenizer's pad_token is a setting like any other.
_SECRET_KEY = re.compile(
    r"(.*_)?(password|passwd|secret|credentials?|(api|access|secret|private)_?key|(hf|hub|api|auth|access)_token)|token",
    re.IGNORECASE,
)


def redacted_text(text: str) -> str:
    for pattern in _PASSWORD_IN_URL, _SECRET_OF_A_STORE, _TOKEN_IN_URL, _SECRET_IN_QUERY:
        text = pattern.sub(rf"\g<1>{_HIDDEN}", text)
    return text


def redacted(value: Any, key: str = "") -> Any:
    """A copy of a config without the credentials in its URLs, nor the values of keys such as `api_key`."""
    if isinstance(value, Mapping):
        return {name: redacted(item, str(name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item, key) for item in value]
    if value and not isinstance(value, bool) and _SECRET_KEY.fullmatch(key):
        return _HIDDEN
    return redacted_text(value) if isinstance(value, str) else value

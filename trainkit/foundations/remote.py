"""Object stores and other file systems that fsspec reaches by URL. Credentials come from the environment."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from trainkit.foundations.credentials import redacted_text
from trainkit.foundations.errors import TrainingError, TrainkitError, UsageError, in_brief, require_packages
from trainkit.foundations.paths import is_url

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

__all__ = ["StoreFailed", "file_system", "is_url", "reaching", "refuse_credentials"]

_DRIVERS = {
    **dict.fromkeys(("s3", "s3a"), "s3fs"),
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
    **dict.fromkeys(("az", "abfs", "abfss"), "adlfs"),
    **dict.fromkeys(("http", "https"), "aiohttp"),
    **dict.fromkeys(("sftp", "ssh"), "paramiko"),
    "hf": "huggingface_hub",
}


class StoreFailed(TrainingError):
    """A store did not answer, or refused. Its `__cause__` is the driver's error."""


def refuse_credentials(url: str, key: str = "") -> None:
    """A URL is stored with the run and shown in messages."""
    if redacted_text(url) != url:
        raise UsageError(
            f"{key or redacted_text(url)} holds a password or token, which could be stored or shown.\n"
            "Leave it out of the URL, and put it in the environment, such as AWS_SECRET_ACCESS_KEY or FSSPEC_*."
        )


def file_system(url: str, key: str = "") -> tuple["AbstractFileSystem", str]:
    """The file system of a URL or local path, and the path within it. `key` names the config key, for messages.

    Listings are never cached. A file system does not survive a fork, so a loader worker calls this itself.
    """
    refuse_credentials(url, key)
    where = f"{key}: {url}" if key else url
    protocols = [link.partition("://")[0] for link in url.split("::")] if is_url(url) else []
    packages = ["fsspec", *(_DRIVERS[protocol] for protocol in protocols if protocol in _DRIVERS)]
    require_packages(where, {package: package for package in packages})
    import fsspec

    # These drivers would hand the option on to their connection, and cache nothing anyway.
    options = {} if {"sftp", "ssh"} & set(protocols) else {"use_listings_cache": False}
    with reaching(url):
        try:
            return fsspec.url_to_fs(url, **options)
        except (ImportError, ValueError) as error:
            raise UsageError(f"{where} cannot be opened: {_said(error)}") from None


@contextmanager
def reaching(url: str) -> Iterator[None]:
    """Turn whatever a driver raises into one short `StoreFailed`. Drivers share no base class of errors."""
    try:
        yield
    except TrainkitError:
        raise
    except Exception as error:
        raise StoreFailed(f"{redacted_text(url)} could not be reached: {_said(error)}") from error


def _said(error: Exception) -> str:
    return redacted_text(in_brief(error)) or type(error).__name__

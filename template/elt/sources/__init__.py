"""Where data comes from: files on a disk, a web server or an object store, and databases."""

from elt.sources.addresses import has_password, is_http, is_local, local_path, without_secrets
from elt.sources.downloads import download, read_whole
from elt.sources.files import find, listing, modified_at, no_match, version_of
from elt.sources.patterns import fill, period_of_pattern

__all__ = [
    "download",
    "fill",
    "find",
    "has_password",
    "is_http",
    "is_local",
    "listing",
    "local_path",
    "modified_at",
    "no_match",
    "period_of_pattern",
    "read_whole",
    "version_of",
    "without_secrets",
]

"""Where data comes from: files on a disk, a web server or an object store, and databases."""

# ruff: noqa: F401

from elt.sources.addresses import (
    absolute,
    has_password,
    is_http,
    is_local,
    is_sftp,
    local_path,
    without_secrets,
)
from elt.sources.downloads import download, read_whole
from elt.sources.files import File, find, listing, modified_at, no_match, stamp, version_of
from elt.sources.patterns import fill, period_of_pattern

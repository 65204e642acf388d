"""Finds and downloads files: on disk, behind HTTP(S), or in an object store."""

import glob
import re
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote, urlsplit

from elt import settings
from elt.errors import EltError, Missing, Refused
from elt.partitions import DAY, MONTH, Period

HTTP_TIMEOUT_SECONDS = 60
PLACEHOLDER = re.compile(r"\{(date|month)(?::([^{}]+))?\}")
_PERIODS = {"date": DAY, "month": MONTH}


def is_http(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def is_local(source: str) -> bool:
    return "://" not in source.removeprefix("file://")


def local_path(source: str) -> Path:
    """A relative path starts at the project's folder, so it is the same file in the stack."""
    path = unquote(source.removeprefix("file://")) if source.startswith("file://") else source
    return settings.ROOT / Path(path).expanduser()


def without_secrets(source: str) -> str:
    """A URL's login and query can hold credentials, so messages leave them out."""
    if not is_http(source):
        return re.sub(r"(?<=://)[^/@]*:[^/]*@", "", source)
    url = urlsplit(source)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def download(source: str, folder: Path) -> Path:
    """Copy a file into `folder`, keeping its endings, which tell its format."""
    name = urlsplit(source).path if is_http(source) else source
    file = folder / ("download" + "".join(Path(name).suffixes[-2:]).lower()[-20:])
    try:
        if is_http(source):
            _download_http(source, file)
        elif is_local(source):
            with local_path(source).open("rb") as original, file.open("wb") as copy:
                shutil.copyfileobj(original, copy, 2**20)
        else:
            from airflow.sdk import ObjectStoragePath

            remote = ObjectStoragePath(source)
            remote.fs.get_file(remote.path, str(file))
    except (FileNotFoundError, NotADirectoryError):
        sees = " The stack sees only files in the project's folder."
        hint = sees if settings.in_stack() and is_local(source) else ""
        raise Missing(
            f"There is no file {without_secrets(source)}. Check the path.{hint}"
        ) from None
    except IsADirectoryError:
        raise Refused(f"{source} is a folder. Name a file in it.") from None
    except PermissionError as error:
        raise Refused(
            f"Cannot read {without_secrets(source)}: {error}. Check its permissions."
        ) from None
    return file


def _download_http(url: str, file: Path) -> None:
    import requests

    shown = without_secrets(url)
    try:
        with requests.get(url, stream=True, timeout=HTTP_TIMEOUT_SECONDS) as response:
            answer = f"{shown} answered {response.status_code} {response.reason}."
            # S3, and a CDN in front of it, say 403 for a file that does not exist.
            if response.status_code in (403, 404, 410):
                raise Missing(f"{answer} Check the address, and that the file is published.")
            if response.status_code in (408, 425, 429) or response.status_code >= 500:
                raise EltError(f"{answer} Try again later.")
            if response.status_code != 200:
                raise Refused(f"{answer} Check the address and the credentials.")
            with file.open("wb") as copy:
                copy.writelines(response.iter_content(2**20))
    except requests.RequestException as error:
        # The library's own message repeats the whole URL.
        raise EltError(
            f"Could not download {shown} ({type(error).__name__}). "
            "Check the address and the network, then try again."
        ) from None


def period_of_pattern(pattern: str) -> Period | None:
    used = {match[1] for match in PLACEHOLDER.finditer(pattern)}
    return DAY if "date" in used else MONTH if used else None


def fill(pattern: str, partition: str) -> str:
    """Put a partition into `{date}`, `{month}`, or one with a format, like `{date:%Y/%m/%d}`."""
    start = (period_of_pattern(pattern) or DAY).start
    return PLACEHOLDER.sub(lambda match: start(partition).strftime(_format(match)), pattern)


def find(pattern: str, partition: str | None = None) -> list[list[str]]:
    """`[partition, file]` for each file that matches a pattern with `*` or a date placeholder.

    A file's partition is its date, followed by its name where the pattern has a `*`.
    With no `partition`, every date matches.
    """
    wanted = fill(pattern, partition) if partition else pattern
    if is_http(pattern):
        raise Refused("A web server cannot list its files. Use `sources.fill`, and fetch that URL.")
    if is_local(pattern):
        pattern, wanted = (str(local_path(text)) for text in (pattern, wanted))
    fixed_part = re.split(rf"\*|{PLACEHOLDER.pattern}", pattern)[0]
    name_starts = fixed_part.rfind("/") + 1
    found = []
    for file in sorted(_glob(wanted)):
        date = _date_in(file, pattern) if PLACEHOLDER.search(pattern) else ""
        if date is not None:
            name = file[name_starts:] if "*" in pattern else ""
            found.append(["/".join(filter(None, (date, name))), file])
    if not found:
        raise Missing(f"No file matches {wanted}. Check the pattern.")
    return found


def _format(placeholder: re.Match[str]) -> str:
    return placeholder[2] or _PERIODS[placeholder[1]].pattern


def _glob(pattern: str) -> Iterator[str]:
    # Only `*` is special: brackets and question marks occur in real names.
    pattern = glob.escape(pattern).replace("[*]", "*")
    pattern = PLACEHOLDER.sub(
        lambda m: re.sub("%.", "?" * 2, _format(m).replace("%Y", "%Y%Y")), pattern
    )
    if is_local(pattern):
        matches = glob.iglob(pattern, recursive=True)  # noqa: PTH207 (Path.glob finds hidden files)
        # Excel keeps a lock file, named ~$..., beside an open workbook.
        yield from (m for m in matches if Path(m).is_file() and not Path(m).name.startswith("~$"))
        return
    from airflow.sdk import ObjectStoragePath

    store, bucket, key = re.split(r"(?<=://)([^/]+)/", pattern, maxsplit=1)
    top = ObjectStoragePath(f"{store}{bucket}/")
    top.fs.invalidate_cache()
    for path, details in top.fs.glob(f"{top.path.rstrip('/')}/{key}", detail=True).items():
        if details["type"] == "file":
            yield f"{store}{bucket}/{path.partition('/')[2]}"


def _date_in(file: str, pattern: str) -> str | None:
    """The partition whose filled pattern gives this file, if any does."""
    expression, seen = "", set()
    for part in re.split(r"(%[Ymd]|\*\*/|\*)", PLACEHOLDER.sub(_format, pattern)):
        if part in seen:
            expression += f"(?P={part[1]})"
        elif part in ("%Y", "%m", "%d"):
            seen.add(part)
            expression += rf"(?P<{part[1]}>\d{{{4 if part == '%Y' else 2}}})"
        else:
            expression += {"*": "[^/]*", "**/": "(?:.*/)?"}.get(part, re.escape(part))
    period = period_of_pattern(pattern) or DAY
    if seen != set(re.findall(r"%.", period.pattern)):
        raise Refused(
            f"The placeholders in {pattern} do not spell out a {period.name}. "
            "Use %Y and %m in {month:...}, and %d too in {date:...}."
        )
    if not (match := re.fullmatch(expression, file)):
        return None
    try:
        parts = (int(match.groupdict().get(letter, 1)) for letter in "Ymd")
        return period.containing(datetime(next(parts), next(parts), next(parts), tzinfo=UTC))
    except ValueError:
        return None

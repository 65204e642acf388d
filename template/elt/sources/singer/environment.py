"""A tap's pinned packages, in an environment of their own. uv does the work."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

from elt import notices
from elt.errors import EltError, Refused
from elt.masking import masked
from elt.project import extras, paths

IN_THE_IMAGE = Path("/opt/taps")  # infra/Dockerfile fills it


def pins_of(name: str) -> str:
    return f"config/tap_{name}.txt"


def pin(requirements: str) -> str:
    """The text of a requirements file, with the exact version of all that these need."""
    flags = ["--universal", "--no-header", "--no-annotate", "--python", sys.executable]
    try:
        return _uv("pip", "compile", "-", *flags, given=requirements)
    except EltError as error:
        raise Refused(f"The tap's packages cannot be found. Check their names. {error}") from None


def programs(pins: Path) -> Path:
    """The folder of the environment's commands. It is made on first use, and again when the pins change."""
    if not pins.is_file():
        raise Refused(f"There is no file {pins}, with the tap's packages. Restore it from git.")
    name = hashlib.sha256(pins.read_bytes()).hexdigest()[:16]
    if (IN_THE_IMAGE / name).exists():
        return IN_THE_IMAGE / name / "bin"
    folder = paths.home() / "taps" / name
    with paths.lock(f"tap-{name}"):
        if not ((folder / "installed").exists() and (folder / "bin/python").exists()):
            notices.tell(f"Installing the packages of {pins.name}.")
            shutil.rmtree(folder, ignore_errors=True)
            _uv("venv", "--python", sys.executable, str(folder))
            _uv("pip", "install", "--compile-bytecode", "--python", str(folder), "-r", str(pins))
            (folder / "installed").touch()
    return folder / "bin"


def _uv(*arguments: str, given: str = "") -> str:
    """Outside the project, whose own limits on versions are not the tap's."""
    extras.need("singer")
    command = [sys.executable, "-m", "uv", "--quiet", *arguments]
    done = subprocess.run(command, cwd="/", input=given, capture_output=True, text=True)
    if done.returncode:
        raise EltError(f"uv said:\n{masked(done.stderr.strip())[-2000:]}")
    return done.stdout

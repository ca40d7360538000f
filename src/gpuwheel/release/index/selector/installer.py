"""Look past build isolation, at the installer that runs this build and at its environment."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import site
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from .choice import numbers_in

# How uv, pip and build name the virtual environments that they make for a build.
_BUILD_ENVIRONMENT = re.compile(r"\.tmp\w+|(pip-)?build-env-[\w-]+")
_INDEX_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
# The newest pip that has been seen to install what it has built without reading the wheel's tags.
_NEWEST_KNOWN_PIP = [26, 3]


@dataclass(frozen=True)
class InstalledTorch:
    """A PyTorch that the user has, or is about to have."""

    version: str
    build: str
    """The name of its build, as in "cu130". It is empty if that is not known."""

    @property
    def release(self) -> str:
        """Its minor release, or for a pre-release what a wheel for it is listed under."""
        if ".dev" in self.version:
            return "nightly"
        if re.match(r"[0-9.]+(a|b|rc)", self.version):
            return "image"
        return self.minor_release

    @property
    def minor_release(self) -> str:
        """The release that it is, or that it leads up to, as in "2.9"."""
        return ".".join(self.version.partition("+")[0].split(".")[:2])


def installed_torch() -> InstalledTorch | None:
    """Describe the PyTorch in the environment that is installed into, without importing it."""
    for directory in _site_directories():
        for dist_info in sorted(directory.glob("torch-[0-9]*.dist-info")):
            version = dist_info.name[len("torch-") : -len(".dist-info")]
            return InstalledTorch(version, version.partition("+")[2] or _build_in(directory))
    return None


def coming_torch() -> str:
    """Return the version of PyTorch that the installer is about to install, where that shows.

    The user may have named it beside this project, or uv may be following its lock file. The result
    is a minor release or a whole version, and otherwise empty.
    """
    words = _command_line()
    for word in words:
        pinned = re.fullmatch(r"torch *===? *([0-9]+\.[0-9]+(\.[0-9][\w.+]*)?)(\.\*)?", word)
        if pinned:
            return pinned[1]
    if is_uv() and "pip" not in words:
        start = users_directory()
        locks = (_read(directory / "uv.lock") for directory in (start, *start.parents))
        lock = next(filter(None, locks), "")
        versions: list[str] = re.findall(r'^name = "torch"\nversion = "(.*)"', lock, re.MULTILINE)
        if len(versions) == 1:
            return versions[0]
    return ""


def searches(index_url: str) -> bool:
    """Say whether the installer has been told of an index, or of a mirror of the same name."""
    words = _command_line()
    for name in _INDEX_VARIABLES:
        words += os.environ.get(name, "").split()
    directory = index_url.rpartition("/")[2]
    return any(word.rstrip("/").endswith(f"/{directory}") for word in words)


def is_uv() -> bool:
    return _pip_directory() is None and Path(sys.prefix).name.startswith(".tmp")


def is_known_pip_installing() -> bool:
    """Say whether this is surely `pip install`, and not `pip wheel`, of a pip that is known."""
    directory = _pip_directory()
    words = _command_line()
    if directory is None or "install" not in words or "wheel" in words[: words.index("install")]:
        return False
    stated = re.search(r'__version__ = "(.*)"', _read(directory / "__init__.py"))
    return stated is not None and numbers_in(stated[1])[:2] <= _NEWEST_KNOWN_PIP


def certificates_of_pip() -> Path | None:
    """Return the certificates that pip carries, for a Python that has none of its own."""
    directory = _pip_directory()
    bundle = directory / "_vendor/certifi/cacert.pem" if directory else None
    return bundle if bundle and bundle.is_file() else None


def option_of_installer(*names: str) -> str:
    """Return the value of an option on the installer's command line, where that can be seen."""
    words = _command_line()
    for position, word in enumerate(words):
        name, equals, value = word.partition("=")
        if name in names:
            return value if equals else "".join(words[position + 1 : position + 2])
    return ""


def users_directory() -> Path:
    """Return the directory in which the user ran the installer. A build runs in another."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{os.getppid()}/cwd").readlink()
    return Path(os.environ.get("PWD", "."))


def _command_line() -> list[str]:
    """Return the installer's arguments. Only Linux shows them."""
    return _read(Path(f"/proc/{os.getppid()}/cmdline")).split("\0")


def _pip_directory() -> Path | None:
    """Return the package `pip`, if that is the installer. It runs a build by its own script."""
    parents = Path(sys.argv[0]).parents
    return next((path.parent for path in parents if path.parts[-2:] == ("pip", "_vendor")), None)


def _site_directories() -> list[Path]:
    """List the site-packages that the user's Python searches."""
    if not _BUILD_ENVIRONMENT.fullmatch(Path(sys.prefix).name):
        # pip runs a build on the user's own Python, and only takes these off its path.
        own = [Path(sysconfig.get_path(name)) for name in ("platlib", "purelib")]
        return own + _shared_site_directories(Path(sys.prefix))
    pip = _pip_directory()
    installers_python = Path(_command_line()[0])
    if pip and not installers_python.is_absolute():
        return [pip.parent]
    prefix = _prefix_of(installers_python) if pip else _environment_that_uv_uses()
    return _site_directories_of(prefix) + _shared_site_directories(prefix)


def _shared_site_directories(prefix: Path) -> list[Path]:
    """List the user's and the system's site-packages, unless a virtual environment hides them."""
    settings = _read(prefix / "pyvenv.cfg")
    if settings and not re.search(r"include-system-site-packages *= *true", settings):
        return []
    return [Path(site.getusersitepackages()), *_site_directories_of(Path(sys.base_prefix))]


def _site_directories_of(prefix: Path) -> list[Path]:
    return [Path(directory) for directory in site.getsitepackages([str(prefix)])]


def _environment_that_uv_uses() -> Path:
    """Find the environment by uv's own rules, since uv tells a build nothing of it.

    A wrong guess installs no wrong pair, as the wheel's requirement pins the PyTorch it was for.
    """
    start = users_directory()
    named = option_of_installer("--python", "-p") or os.environ.get("UV_PYTHON", "")
    if named and (start / named).exists():
        return start / named if (start / named).is_dir() else _prefix_of(start / named)
    if "--system" in _command_line() or os.environ.get("UV_SYSTEM_PYTHON"):
        return Path(sys.base_prefix)

    # uv has replaced VIRTUAL_ENV, but an active environment is still on PATH, after the build's.
    path = os.pathsep.join(os.environ.get("PATH", "").split(os.pathsep)[1:])
    python = shutil.which("python", path=path)
    candidates = [_prefix_of(Path(python))] if python else []
    candidates += [directory / ".venv" for directory in (start, *start.parents)]
    virtual = (prefix for prefix in candidates if (prefix / "pyvenv.cfg").is_file())
    return next(virtual, Path(sys.base_prefix))


def _prefix_of(python: Path) -> Path:
    return python.parent.parent if python.parent.name in ("bin", "Scripts") else python.parent


def _build_in(site_directory: Path) -> str:
    """Name the build of a PyTorch from PyPI or conda, whose version does not."""
    text = _read(site_directory / "torch/version.py")
    for key, pattern in (("cuda", "cu{}{}"), ("hip", "rocm{}.{}")):
        stated = re.search(rf"^{key}\b.*= *['\"]([0-9]+)\.([0-9]+)", text, re.MULTILINE)
        if stated:
            return pattern.format(*stated.groups())
    return "cpu" if text else ""


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", errors="replace")
    except OSError:
        return ""

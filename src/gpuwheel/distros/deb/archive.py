"""Facts about Debian's archive, from archive.toml."""

from typing import Any

from gpuwheel.core.package_data import load_table


def _table() -> dict[str, Any]:
    return load_table("gpuwheel.distros.deb", "archive")


def gpu_targets(distribution: str) -> list[str]:
    """List the AMD processors that sid or experimental builds for."""
    return list(_table()["gpu-targets"][distribution])


def architectures_with(toolkit: str) -> tuple[str, ...]:
    """List the architectures that have "rocm", "hipblaslt" or "cuda"."""
    return tuple(_table()["architectures"][toolkit])


def rocm_links() -> dict[str, str]:
    """Map the link of each ROCm library, such as librocblas.so, to its development package."""
    return dict(_table()["rocm-links"])


def epoch_of(package: str) -> int:
    """Return the epoch of a package's version, which is 0 for nearly all."""
    return int(_table()["epochs"].get(package, 0))

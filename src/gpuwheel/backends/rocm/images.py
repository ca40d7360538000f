"""Name AMD's container image of a ROCm release, from images.toml."""

from gpuwheel.core.package_data import load_table
from gpuwheel.core.versions import Version


def image_of(version: Version) -> str | None:
    """Return the reference of the image, or None if AMD has published none."""
    table = load_table(__package__, "images")
    release = version.release
    patch = version[2] if len(version) > 2 else 0

    almalinux = table["almalinux"]
    if patch <= almalinux["last-patches"].get(str(release), -1):
        return str(almalinux["name"]).format(version=f"{release}.{patch}" if patch else release)

    ubuntu = table["ubuntu"]
    if str(release) in ubuntu["releases"] or release >= Version(ubuntu["every-release-from"]):
        return str(ubuntu["name"]).format(version=f"{release}.{patch}")
    return None

"""Make the images in which recipes are built, and keep them for the next build.

These steps install the build's dependencies, and so have the network. The build itself has none.
"""

import logging
import shlex
import shutil
import tempfile
from pathlib import Path

from gpuwheel.core.cache import scratch_directory
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import digest_of
from gpuwheel.core.process import Command, CommandError, Log, capture, stream
from gpuwheel.distros.base import ImageLayer
from gpuwheel.runners.base import Mount, RunRequest
from gpuwheel.runners.container import ContainerRunner
from gpuwheel.toolchains import debian, debian_archive, network

logger = logging.getLogger(__name__)

# Where a layer's script finds the user's proxies and certificates.
_NETWORK_SETTINGS = "/gpuwheel-network"
_APT_NETWORK_OPTIONS = ("Acquire::http", "Acquire::Check-", "Acquire::Retries")


def bootstrap_debian(runner: ContainerRunner, suite: str, log: Log) -> str:
    """Make a minimal Debian image from the host's mirror, with no registry, and return its tag."""
    mirror = debian_archive.mirror()
    tag = f"localhost/gpuwheel:debian-{suite}-{digest_of(mirror)[:12]}"
    if runner.images.find(tag):
        logger.debug("reusing %s as the image of Debian %s", tag, suite)
        return tag
    if missing := debian_archive.lacks_mirror():
        raise GpuwheelError(f"making an image from Debian needs {missing}")
    if not shutil.which("mmdebstrap"):
        raise GpuwheelError("making an image from Debian needs mmdebstrap")

    logger.debug("making %s as the image of Debian %s", tag, suite)
    with scratch_directory() as scratch:
        apt_options = scratch / "apt.conf"
        apt_options.write_text(_host_apt_options())
        root = scratch / "root.tar"
        options = [
            "--variant=apt",
            "--include=ca-certificates",
            f"--aptopt={apt_options}",
            # Those options may hold a proxy's password, so they must not stay in the image.
            '--customize-hook=rm "$1"/etc/apt/apt.conf.d/99mmdebstrap',
        ]
        sources = debian.apt_sources(suite, mirror or "")
        command: Command = ["mmdebstrap", *options, debian.full_suite(suite), root, *sources]
        stream(command, log, env=network.environment())
        runner.images.import_rootfs(root, tag)
    return tag


def add_layer(runner: ContainerRunner, base: str, layer: ImageLayer, work: Path, log: Log) -> str:
    """Run a layer's script on top of the image `base`, and return the tag of the result.

    The tag is a digest of the inputs, so a layer that was made before is not made again.
    """
    inputs = [runner.images.inspect(base).id, layer.script, layer.cache_key]
    tag = f"localhost/gpuwheel:recipe-{digest_of(inputs)[:16]}"
    if runner.images.find(tag):
        logger.debug("reusing the layer %s on top of %s", tag, base)
        return tag

    logger.debug("making the layer %s on top of %s", tag, base)
    with tempfile.TemporaryDirectory() as settings:
        # The settings are mounted, because a container's variables would stay in the image.
        _write_network_settings(Path(settings))
        mounts = [Mount(Path(settings), _NETWORK_SETTINGS)]
        if layer.reads_work_directory:
            mounts.append(Mount(work, "/work"))
        request = RunRequest(
            command=["sh", "-ec", f". {_NETWORK_SETTINGS}/env\n{layer.script}"],
            image=base,
            mounts=tuple(mounts),
            network=True,
        )
        runner.commit(request, tag, log)
    return tag


def _host_apt_options() -> str:
    """Return the lines of apt.conf by which the host's apt reaches its mirror, if it has apt."""
    try:
        lines = capture(["apt-config", "dump", "--no-empty", "Acquire"]).splitlines()
    except CommandError:
        return ""
    return "".join(f"{line}\n" for line in lines if line.startswith(_APT_NETWORK_OPTIONS))


def _write_network_settings(directory: Path) -> None:
    """Write the user's proxies and certificates as `env`, a script to source, and what it names."""
    connection = network.connection_settings()
    variables = dict(connection.proxy_variables)
    variables["APT_CONFIG"] = f"{_NETWORK_SETTINGS}/apt.conf"
    variables["DEBIAN_FRONTEND"] = "noninteractive"
    apt_options = _host_apt_options()
    if connection.ca_bundle:
        shutil.copyfile(connection.ca_bundle, directory / "ca.pem")
        variables["SSL_CERT_FILE"] = f"{_NETWORK_SETTINGS}/ca.pem"
        variables["CURL_CA_BUNDLE"] = f"{_NETWORK_SETTINGS}/ca.pem"
        apt_options += f'Acquire::https::CaInfo "{_NETWORK_SETTINGS}/ca.pem";\n'
    # apt would otherwise download as a user who cannot read this directory.
    apt_options += 'APT::Sandbox::User "root";\n'

    (directory / "apt.conf").write_text(apt_options)
    exports = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
    (directory / "env").write_text("".join(exports))

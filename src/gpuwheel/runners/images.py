"""Look up, fetch and make the images of a container engine."""

import contextlib
import json
import logging
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

from gpuwheel.core.errors import EngineError
from gpuwheel.core.process import CommandError, Log, capture
from gpuwheel.runners.engines import ContainerEngine

if TYPE_CHECKING:
    from docker import DockerClient

logger = logging.getLogger(__name__)

_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"


@dataclass(frozen=True)
class ImageFacts:
    """What an engine says of an image that it has."""

    id: str
    """The image's id, as "sha256:...". It names the image to this engine."""
    registry_digest: str | None
    """Its digest in the registry that it came from, or None if it was built on this machine."""
    search_path: str
    """The PATH that it sets."""

    @property
    def pin(self) -> str:
        """The text by which a lock names exactly this image: "@" and its digest, or its id."""
        return f"@{self.registry_digest}" if self.registry_digest else self.id


class ImageStore:
    """The images of one engine. Call `close` when it is no longer needed."""

    def __init__(self, engine: ContainerEngine) -> None:
        self._engine = engine
        self._cleanup = contextlib.ExitStack()
        self._client: DockerClient | None = None
        self._one_build_at_a_time = threading.Lock()
        self._tags_present: set[str] = set()

    def close(self) -> None:
        self._cleanup.close()

    def inspect(self, reference: str) -> ImageFacts:
        """Describe an image, or raise `CommandError` if the engine does not have it."""
        described = json.loads(capture([self._engine.name, "image", "inspect", reference]))[0]
        digests = [
            name.rpartition("@")[2]
            for name in described.get("RepoDigests") or ()
            if not name.startswith("localhost/")
        ]
        settings = (described.get("Config") or {}).get("Env") or ()
        paths = [text.removeprefix("PATH=") for text in settings if text.startswith("PATH=")]
        return ImageFacts(
            # Docker writes the prefix, and Podman does not.
            id=f"sha256:{described['Id'].removeprefix('sha256:')}",
            registry_digest=digests[0] if digests else None,
            search_path=paths[0] if paths and paths[0] else _DEFAULT_PATH,
        )

    def find(self, reference: str) -> ImageFacts | None:
        """Describe an image if the engine has it. Nothing is pulled."""
        try:
            return self.inspect(reference)
        except CommandError:
            return None

    def fetch(self, reference: str, env: Mapping[str, str] | None = None) -> ImageFacts:
        """Describe an image, pulling it first if need be. A failed pull raises `CommandError`.

        `env` is the environment for the pull, from which Podman takes its proxies and certificates.
        """
        image = self.find(reference)
        if image:
            return image
        logger.debug("%s does not have the image %s, so it is pulled", self._engine.name, reference)
        return self.pull(reference, env)

    def pull(self, reference: str, env: Mapping[str, str] | None = None) -> ImageFacts:
        """Get the image that a reference names today, even if the engine has an older one."""
        capture([self._engine.name, "pull", reference], env=env)
        return self.inspect(reference)

    def fetch_pinned(self, reference: str, pin: str, env: Mapping[str, str]) -> ImageFacts:
        """Get exactly the image that a lock has pinned for this reference."""
        if not pin.startswith("@"):
            return self.inspect(pin)  # It was built on this machine, so no registry has it.
        repository = re.sub(r"(:[^/:@]+)?(@.*)?$", "", reference, count=1)
        return self.fetch(repository + pin, env)

    def import_rootfs(self, archive: Path, tag: str) -> None:
        """Make an image from a tar archive of its whole file system."""
        capture([self._engine.name, "import", archive, tag])

    def build(self, tag: str, make_context: Callable[[], IO[bytes]], log: Log) -> None:
        """Build an image from a tar archive that holds a Dockerfile, unless the tag exists."""
        with self._one_build_at_a_time:
            if tag in self._tags_present or self.find(tag):
                logger.debug("%s already has the image %s", self._engine.name, tag)
            else:
                log(f"making the image {tag}")
                self._build_through_api(tag, make_context())
            self._tags_present.add(tag)

    def _build_through_api(self, tag: str, context: IO[bytes]) -> None:
        # These take long to import, and most runs build no image.
        from docker.errors import DockerException
        from requests import RequestException

        try:
            self._api_client().images.build(
                fileobj=context,
                custom_context=True,
                tag=tag,
                rm=True,
                forcerm=True,
                use_config_proxy=False,
            )
        except (DockerException, RequestException) as error:
            raise EngineError(f"{self._engine.name} cannot make the image {tag}: {error}") from None

    def _api_client(self) -> "DockerClient":
        """Connect to the engine's HTTP API on first use, since Podman starts a service for it."""
        from docker import DockerClient

        if self._client is None:
            url = self._cleanup.enter_context(self._engine.serve_api())
            self._client = DockerClient(url, version="auto")
            self._cleanup.callback(self._client.close)
        return self._client

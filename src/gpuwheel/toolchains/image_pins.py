"""Find out which image a reference names today, without pulling it where that can be helped.

A vendor's image has some 10 GB, and its registry tells the digest in one answer.
"""

import hashlib
import logging
from typing import TYPE_CHECKING

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.process import CommandError
from gpuwheel.runners.engines import ENGINES
from gpuwheel.runners.images import ImageStore
from gpuwheel.toolchains import downloads, network

if TYPE_CHECKING:
    import requests

logger = logging.getLogger(__name__)

_DOCKER_HUB = "docker.io"
_DOCKER_HUB_API = "registry-1.docker.io"
# Engines speak plain HTTP to a registry on this machine, and HTTPS to any other.
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1")
# A registry gives the digest of an index only to a client that says it can read one.
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


class _RegistryError(Exception):
    """A registry did not tell a digest. The message says why."""


def pin_image(reference: str) -> str:
    """Return "@" and the digest of a registry's image, or the id of one that was built here."""
    if "@" in reference:
        return f"@{reference.rpartition('@')[2]}"
    stores = [ImageStore(engine) for engine in ENGINES.values()]
    local_image = next(filter(None, (store.find(reference) for store in stores)), None)
    if local_image and not local_image.registry_digest:
        return local_image.pin
    if reference.startswith("localhost/"):
        raise GpuwheelError(f"cannot get the image {reference}: no engine here has it")

    try:
        return f"@{_ask_registry(reference)}"
    except _RegistryError as error:
        problems = [str(error)]
    # An engine may have a mirror or a login that gpuwheel cannot read.
    logger.debug("pulling %s for its digest, since %s", reference, problems[0])
    for store in stores:
        try:
            return store.pull(reference, network.environment()).pin
        except CommandError as error:
            problems.append(str(error).splitlines()[-1])
    if local_image:
        logger.debug("no registry gives %s, so the engine's own copy is pinned", reference)
        return local_image.pin
    raise GpuwheelError(f"cannot get the image {reference}: {'; '.join(problems)}")


def _ask_registry(reference: str) -> str:
    """Return the digest of a tag's manifest, by the OCI distribution API."""
    # These are slow to import, and only locking an image needs them.
    import requests
    from docker.auth import resolve_repository_name
    from docker.errors import InvalidRepository
    from docker.utils import parse_repository_tag

    name, tag = parse_repository_tag(reference)
    try:
        registry, repository = resolve_repository_name(name)
    except InvalidRepository as error:
        raise GpuwheelError(f"{reference} is not the name of an image: {error}") from None
    if registry == _DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    host = _DOCKER_HUB_API if registry == _DOCKER_HUB else registry
    scheme = "http" if host.partition(":")[0] in _LOOPBACK_HOSTS else "https"
    url = f"{scheme}://{host}/v2/{repository}/manifests/{tag or 'latest'}"

    with downloads.open_session() as session:
        session.headers["Accept"] = ", ".join(_MANIFEST_TYPES)
        try:
            response = session.get(url, timeout=downloads.TIMEOUT_SECONDS)
            if response.status_code == requests.codes.unauthorized:
                _log_in(session, registry, response.headers.get("WWW-Authenticate", ""))
                response = session.get(url, timeout=downloads.TIMEOUT_SECONDS)
        except requests.RequestException as error:
            raise _RegistryError(downloads.explain_failure(error, host)) from None
    if not response.ok:
        raise _RegistryError(f"{host} answers {response.status_code} {response.reason}")
    if response.headers.get("Content-Type", "").partition(";")[0] not in _MANIFEST_TYPES:
        raise _RegistryError(f"{host} does not answer as a registry does")
    return f"sha256:{hashlib.sha256(response.content).hexdigest()}"


def _log_in(session: "requests.Session", registry: str, challenge: str) -> None:
    """Answer a registry's challenge, with the login that `docker login` has stored, if any."""
    from urllib.request import parse_http_list, parse_keqv_list

    from docker.auth import load_config
    from docker.errors import DockerException

    try:
        stored = load_config().resolve_authconfig(registry) or {}
    except DockerException as error:
        raise _RegistryError(f"the login for {registry} cannot be read: {error}") from None
    # A credential helper capitalises these keys, and the configuration file does not.
    fields = {key.lower(): value for key, value in stored.items()}
    login = (fields["username"], fields["password"]) if fields.get("password") else None

    kind, _, parameter_text = challenge.partition(" ")
    parameters = parse_keqv_list(parse_http_list(parameter_text))
    realm = parameters.pop("realm", None)
    if kind.lower() != "bearer" or not realm:
        session.auth = login
        return
    response = session.get(realm, params=parameters, auth=login, timeout=downloads.TIMEOUT_SECONDS)
    if not response.ok:
        raise _RegistryError(f"{registry} gives no token: {response.status_code} {response.reason}")
    answer = response.json()
    session.headers["Authorization"] = f"Bearer {answer.get('token') or answer.get('access_token')}"

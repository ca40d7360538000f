"""The [publishing] table of a matrix file. Its docstrings go into the JSON schema."""

import re
from typing import Annotated

from gpuwheel.core.errors import InputError
from gpuwheel.matrix import values
from gpuwheel.matrix.table import MatrixTable


def _parse_upload_url(value: object) -> str:
    url = values.parse_text(value)
    if not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", url):
        tip = "Write it like https://example.org/legacy/, and put a login in `pypi-secret`."
        raise InputError("this is not a URL to upload to", tip=tip)
    return url


def _parse_secret_name(value: object) -> str:
    """Read the name of a secret. The error leaves the value out, which may be the secret itself."""
    name = values.parse_text(value)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        tip = "Give the name under which the CI service keeps the token, such as PYPI_API_TOKEN."
        raise InputError("this is not the name of a secret", tip=tip)
    return name


_UploadUrl = Annotated[str, values.ParsedBy(_parse_upload_url, {"type": "string"})]
_SecretName = Annotated[str, values.ParsedBy(_parse_secret_name, {"type": "string"})]


class PublishingTable(MatrixTable):
    """How the places under `publish` in [ci] differ from their defaults."""

    pypi_url: _UploadUrl | None = None
    """The URL to upload to in place of PyPI's, such as TestPyPI's."""
    pypi_secret: _SecretName | None = None
    """The name of the secret that holds an API token, in place of trusted publishing."""
    max_pypi_file: values.Bytes | None = None
    """The largest file that PyPI takes for this project, if that is not 100 MiB."""
    max_package_file: values.Bytes | None = None
    """The largest file that GitLab's package registry takes, if that is not 5 GiB."""
    max_job_artifacts: values.Bytes | None = None
    """How much GitLab keeps of one job, if that is not 1 GiB (100 MiB when self-managed)."""
    max_site: values.Bytes | None = None
    """The largest Pages site, if that is not 1 GiB (100 MiB on a self-managed GitLab)."""

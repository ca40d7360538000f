"""The [publishing] table of a matrix file. Its docstrings go into the JSON schema."""

from typing import Annotated

from pydantic import StringConstraints

from gpuwheel.matrix import values
from gpuwheel.matrix.table import MatrixTable

# A URL with a login in it would put a secret into the repository and the logs.
_UploadUrl = Annotated[str, StringConstraints(pattern=r"^https?://[^\s/@]+(/\S*)?$")]


class PublishingTable(MatrixTable):
    """How the places under `publish` in [ci] differ from their defaults."""

    pypi_url: _UploadUrl | None = None
    """The URL to upload to in place of PyPI's, such as TestPyPI's."""
    max_pypi_file: values.Bytes | None = None
    """The largest file that PyPI takes for this project, if that is not 100 MiB."""
    max_package_file: values.Bytes | None = None
    """The largest file that GitLab's package registry takes, if that is not 5 GiB."""
    max_job_artifacts: values.Bytes | None = None
    """How much GitLab keeps of one job, if that is not 1 GiB (100 MiB when self-managed)."""
    max_site: values.Bytes | None = None
    """The largest Pages site, if that is not 1 GiB (100 MiB on a self-managed GitLab)."""

"""The [ci] table of a matrix file. Its docstrings go into the JSON schema."""

from gpuwheel.matrix import values
from gpuwheel.matrix.table import MatrixTable


class CiTable(MatrixTable):
    """Settings for the pipeline that `gpuwheel ci` writes."""

    install: values.Text | None = None
    """What the pipeline passes to pip to install gpuwheel: a requirement, a URL or a path."""
    publish: values.Destinations = ()
    """Where a tag's files are published once the gate passes: pypi, release or index."""
    branch: values.Text = "main"
    """The branch on which a push starts the pipeline."""
    tags: values.Text = "v*"
    """The glob pattern of the tags that are releases."""
    timeout: values.Seconds = 6 * 3600
    """The longest that the CI service lets one job run."""
    runners: values.Runners = {}
    """The labels of the runners that build, for each platform, such as linux-aarch64."""
    image: values.Text = "python:3.12"
    """The container image of GitLab's Linux jobs. Leave it empty for a shell runner."""

"""The generic packages of a project on GitLab, each of which is a directory of files."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from gpuwheel.release.publishing.api import RestApi
from gpuwheel.release.publishing.files import ReleaseFile

WHEELS = "wheels"
"""The name of the package that has a version for each tag."""


@dataclass(frozen=True)
class GenericPackage:
    """One version of a package. It exists once it has a file."""

    api: RestApi
    url: str
    name: str
    version: str

    def url_of(self, file_name: str) -> str:
        return f"{self.url}/{quote(file_name, safe='')}"

    def hashes(self) -> dict[str, str]:
        """Return the SHA-256 of each file by its name, oldest first.

        A name can be there several times. The newest counts, since that is what GitLab serves.
        """
        files = []
        query = f"package_type=generic&package_name={self.name}&package_version={self.version}"
        for package in self.api.get_all(f"packages?{query}"):
            # The search also finds similar names.
            if (package["name"], package["version"]) == (self.name, self.version):
                files += self.api.get_all(f"packages/{package['id']}/package_files")
        files.sort(key=lambda file: file["id"])
        return {file["file_name"]: file["file_sha256"] for file in files}

    def download(self, file_name: str, target: Path) -> None:
        self.api.download(self.url_of(file_name), target)

    def upload(self, file: ReleaseFile) -> None:
        self.api.create(
            "PUT", self.url_of(file.name), lambda: file.name in self.hashes(), file=file.path
        )


@dataclass(frozen=True)
class PackageRegistry:
    """A project's package registry."""

    api: RestApi
    project_url: str

    def package(self, name: str, version: str) -> GenericPackage:
        url = f"{self.project_url}/packages/generic/{name}/{version}"
        return GenericPackage(self.api, url, name, version)

    def versions_of(self, name: str) -> list[GenericPackage]:
        found = self.api.get_all(f"packages?package_type=generic&package_name={name}")
        return [self.package(name, each["version"]) for each in found if each["name"] == name]

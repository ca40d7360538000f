"""Make the pages of a static package index, from its catalogue.

Installers read the HTML of PEP 503 and PEP 658, or where a server offers it, the JSON of PEP 691.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any
from urllib.parse import quote

from packaging.version import Version

from gpuwheel.backends.parsing import products_by_chip
from gpuwheel.core.templating import template
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.matrix.index_table import IndexTable
from gpuwheel.release.index.catalogue import Catalogue, PublishedFile, VariantProperties
from gpuwheel.release.index.options import (
    family_of,
    install_options,
    known_pythons,
    releases_of,
)
from gpuwheel.release.index.variants import variants_json

# This is bandersnatch's name for it, so a server that is set up for such a mirror serves it.
_JSON_PAGE = "index.v1_json"


def make_pages(catalogue: Catalogue, table: IndexTable) -> dict[str, str]:
    """Return the text of every page, by its path in the index."""
    link_page = template(__package__, "links.html")
    pages = {}
    files_by_directory = _group(catalogue.files, lambda file: file.folder)
    for directory, directory_files in files_by_directory.items():
        files_by_project = _group(directory_files, lambda file: file.project)
        links = {project: {"href": f"{project}/"} for project in files_by_project}
        pages[f"{directory}/index.html"] = link_page.render(title=directory, links=links)

        for project, files in files_by_project.items():
            links = {file.name: _link_attributes(file) for file in files}
            variant_lists = _variant_lists(files)
            pages[f"{directory}/{project}/{_JSON_PAGE}"] = _json_page(project, files, variant_lists)
            for name, text in variant_lists.items():
                pages[f"{directory}/{project}/{name}"] = text
                sha256 = hashlib.sha256(text.encode()).hexdigest()
                links[name] = {"href": f"{quote(name)}#sha256={sha256}"}
            project_page = link_page.render(title=project, links=links)
            pages[f"{directory}/{project}/index.html"] = project_page

    # The front page gives the install command for the machine that a visitor describes.
    pages["index.html"] = template(__package__, "picker.html").render(
        directories=list(files_by_directory),
        projects=sorted({family_of(file) for file in catalogue.files}),
        releases=_offered_releases(catalogue.files, table),
        products=products_by_chip(),
    )
    return pages


def _group(
    files: Iterable[PublishedFile], key: Callable[[PublishedFile], str]
) -> dict[str, list[PublishedFile]]:
    """Group files by a key. The groups are sorted, and so are the files in each."""
    groups: dict[str, list[PublishedFile]] = {}
    for file in sorted(files, key=lambda file: (key(file), file.name)):
        groups.setdefault(key(file), []).append(file)
    return groups


def _link_attributes(file: PublishedFile) -> dict[str, str]:
    metadata_hash = f"sha256={file.metadata_sha256}"
    attributes = {
        "href": f"{file.base_url}{quote(file.name)}#sha256={file.sha256}",
        "data-core-metadata": metadata_hash,
        # Older installers know the attribute above by this name.
        "data-dist-info-metadata": metadata_hash,
    }
    if file.requires_python:
        attributes["data-requires-python"] = file.requires_python
    if file.upload_time:
        # PEP 700 has times only in JSON. uv reads this attribute, as PyTorch's index has it too.
        attributes["data-upload-time"] = file.upload_time
    return attributes


def _json_page(project: str, files: Sequence[PublishedFile], variant_lists: dict[str, str]) -> str:
    """Return a project's page in JSON, which is the only form in which pip reads upload times."""
    entries: list[dict[str, Any]] = []
    for file in files:
        entry = {
            "filename": file.name,
            "url": f"{file.base_url}{quote(file.name)}",
            "hashes": {"sha256": file.sha256},
            "core-metadata": {"sha256": file.metadata_sha256},
            "requires-python": file.requires_python,
            "size": file.size,
            "upload-time": file.upload_time,
        }
        entries.append({key: value for key, value in entry.items() if value is not None})
    for name, text in variant_lists.items():
        content = text.encode()
        hashes = {"sha256": hashlib.sha256(content).hexdigest()}
        entries.append(
            {"filename": name, "url": quote(name), "hashes": hashes, "size": len(content)}
        )
    # Version 1.1 promises every file's size, which gpuwheel 0.1.0 did not record.
    api_version = "1.1" if all("size" in entry for entry in entries) else "1.0"
    page = {
        "meta": {"api-version": api_version},
        "name": project,
        "versions": sorted({file.version for file in files}, key=Version),
        "files": entries,
    }
    return json.dumps(page, indent=1) + "\n"


def _variant_lists(files: Sequence[PublishedFile]) -> dict[str, str]:
    """Return PEP 825's list of each release's variants, by the name of that list's file."""
    variant_wheels = [file for file in files if file.variant]
    lists = {}
    for release, wheels in _group(variant_wheels, _release_name).items():
        properties_by_label: dict[str, VariantProperties] = {}
        for wheel in wheels:
            properties_by_label.update(wheel.variant)
        lists[f"{release}-variants.json"] = variants_json(properties_by_label)
    return lists


def _release_name(file: PublishedFile) -> str:
    name = WheelName.parse(file.name)
    return f"{name.distribution}-{name.version}"


def _offered_releases(files: Sequence[PublishedFile], table: IndexTable) -> list[dict[str, Any]]:
    """List what the front page offers: each project's newest release, and any later pre-release."""
    releases = releases_of(files)
    offered = []
    for project in sorted({project for project, _version in releases}):
        versions = sorted((version for name, version in releases if name == project), key=Version)
        finals = [version for version in versions if not Version(version).is_prerelease]
        for version in dict.fromkeys([*finals[-1:], versions[-1]]):
            wheels = releases[project, version]
            offered.append(
                {
                    "name": f"{project} {version}",
                    "pythons": known_pythons(wheels),
                    "options": [asdict(option) for option in install_options(wheels, table)],
                }
            )
    return offered

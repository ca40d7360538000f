"""Report which facts of a recipe were inferred, and which the sources do not give."""

from collections.abc import Iterator

from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list, first_few
from gpuwheel.distros.package import Package
from gpuwheel.distros.sources import requirements
from gpuwheel.distros.sources.bundled import missing_submodules
from gpuwheel.distros.sources.release_version import is_of_branch

_LONGEST_SUMMARY = 79


def source_findings(package: Package) -> list[Finding]:
    """Return what a packager should check before they submit the recipe."""
    return [
        *(_doubt(sentence) for sentence in package.chosen_version.doubts),
        *_about_origin(package),
        *_about_licenses(package),
        *_about_requirements(package),
        *_about_absent_sources(package),
        *_about_targets(package),
    ]


def _about_origin(package: Package) -> Iterator[Finding]:
    if not package.table.summary and not package.info.summary:
        yield _note("The summary is taken from the README. To change it, set `summary`.")
    if not package.table.summary and len(package.summary) > _LONGEST_SUMMARY:
        yield _note("The summary is too long for a distro, and is cut. To word it, set `summary`.")
    release = package.release
    if release is None:
        return
    if package.commit:
        yield _note(
            f"The archive is a snapshot of the commit {package.commit[:12]}, "
            f"and is packaged as version {package.version.public}."
        )
    if is_of_branch(release):
        yield _unknown(
            f"{release.file_name} is of a branch, so no URL will keep giving it. "
            "Use the archive of a tag or of a commit."
        )
    if not package.homepage:
        yield _unknown("The project names no home page. Set `homepage` under [recipe].")
    if package.table.source:
        return

    upstream = package.upstream
    unchecked = "That was not checked. If it is wrong, set `source` under [recipe]."
    if upstream.from_pypi:
        yield _note(f"The archive is taken to be PyPI's sdist of {upstream.pypi}. {unchecked}")
    elif package.source_url and upstream.is_tag_assumed and not package.commit:
        yield _doubt(
            f"The archive is taken to come from {package.source_url}, though nothing shows whether "
            f"the tag is {upstream.tag} or {package.upstream_version}. {unchecked}"
        )
    elif package.source_url:
        yield _note(f"The archive is taken to come from {package.source_url}. {unchecked}")
    else:
        yield _unknown(
            f"The recipe has no URL for {release.file_name}. Set `source` under [recipe]."
        )


def _about_licenses(package: Package) -> Iterator[Finding]:
    chosen = package.chosen_license
    if chosen.note:
        yield _note(chosen.note)
    if chosen.doubt:
        yield _doubt(f"{chosen.doubt} If that is wrong, set `license` under [recipe].")
    unnamed = sorted(set(package.info.license_files) - set(package.license_files))
    if unnamed:
        yield _unknown(f"{first_few(unnamed)} is not installed, since its name needs quoting.")
    elif package.release and not package.license_files:
        yield _unknown("The archive has no licence file. Ask the project to add one.")

    unknown = [each.path for each in package.bundled if each.license is None]
    if unknown:
        yield _unknown(f"The licence of the bundled code in {first_few(unknown)} was not told.")
    if package.table.license:
        named = set(package.license.names())
        left_out = [
            f"{each.name} ({each.license.spdx})"
            for each in package.bundled
            if each.license and not each.is_auxiliary and named.isdisjoint(each.license.names())
        ]
        if left_out:
            yield _note(f"`license` under [recipe] leaves out the bundled {first_few(left_out)}.")
    built = package.other_licenses_to_build
    if built and not package.table.license:
        others = "; ".join(f"{name} ({first_few(files)})" for name, files in built.items())
        yield _note(f"Some files state a licence of their own, which is taken to apply: {others}.")


def _about_requirements(package: Package) -> Iterator[Finding]:
    stated = [each for each in package.info.dependencies if requirements.applies_on_linux(each)]
    for_wheels = [each.name for each in stated if requirements.is_only_for_wheels(each)]
    if for_wheels:
        yield _note(
            f"The recipe does not require {comma_list(for_wheels)}, which distros lack or have "
            "as part of their GPU toolkit or PyTorch."
        )
    pinned = [
        f"{each.name}{each.specifier}"
        for each in stated
        if requirements.is_pinned(each) and each.name not in for_wheels
    ]
    if pinned:
        yield _note(f"Exact pins are taken for lower bounds: {comma_list(pinned)}.")


def _about_absent_sources(package: Package) -> Iterator[Finding]:
    submodules = missing_submodules(package.sources)
    if submodules:
        yield Finding(
            "warning",
            "submodule-empty",
            f"The archive lacks the git submodules {first_few(submodules)}. If the build needs "
            "them, package an sdist or another archive that has them.",
        )
    downloads = sorted({name for cell in package.cells for name in cell.settings.downloads})
    if downloads:
        yield _unknown(
            f"The build downloads {comma_list(downloads)}, and a distro builds with no network. "
            "Turn that off or use the distro's copy, with `cmake` or `env` under [recipe], or add "
            "the files to the recipe as further sources."
        )


def _about_targets(package: Package) -> Iterator[Finding]:
    for offered in package.backends.values():
        for setting in offered.settings:
            if setting.has_fixed_targets:
                yield _unknown(
                    f"{setting.table}.{setting.name} reworks the targets, so the recipe holds them "
                    f"there as {setting.value}. To build for others, edit that too."
                )
    if any(cell.settings.force_targets for cell in package.cells):
        yield _unknown(
            "A recipe has no compiler shim, so `force-targets` does nothing there. "
            "Add a patch that makes the project take its targets from the recipe."
        )


def _note(message: str) -> Finding:
    return Finding("note", "recipe-guessed", message)


def _doubt(message: str) -> Finding:
    return Finding("warning", "recipe-guessed", message)


def _unknown(message: str) -> Finding:
    return Finding("warning", "recipe-unknown", message)

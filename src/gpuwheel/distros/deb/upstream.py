"""Write debian/watch and debian/upstream/metadata, which say where a project is published."""

import re

from gpuwheel.distros.package import Package

_ARCHIVE_SUFFIX = "@ARCHIVE_EXT@"
# Each form of a pre-release must sort before the release, as `spelling.spell_version` has it.
_VERSION_RULES = (
    r"uversionmangle=s/[-_.]?dev(\d*)$/~~dev$1/;s/(\d)[-_.]?(a|b|rc)(\d+)/$1~$2$3/"
    r";s/\.post(\d+)/+post$1/"
)
_DEBIAN_SUFFIX_RULE = "dversionmangle=auto"


def watch_file(package: Package) -> str:
    """Return debian/watch, or an empty string if nothing says where releases appear."""
    rule = _watch_rule(package)
    if rule is None:
        return ""
    options, page, pattern = rule
    return f'version=4\nopts="{", ".join(options)}" \\\n {page} \\\n {pattern}\n'


def _watch_rule(package: Package) -> tuple[list[str], str, str] | None:
    """Return uscan's options, the page that it reads, and the pattern of a release there."""
    upstream = package.upstream
    options = [_VERSION_RULES, _DEBIAN_SUFFIX_RULE]
    if upstream.from_pypi:
        # Debian's redirector lists a project's files in a form that uscan can read.
        name = re.sub(r"[-_.]+", "[-_.]", upstream.pypi_file_name)
        page = f"https://pypi.debian.net/{upstream.pypi}/"
        return options, page, f"(?i){name}-(\\d.*){_ARCHIVE_SUFFIX}"

    if upstream.forge and package.commit:
        options = ["mode=git", f"pretty={package.version.base_version}+git%cd.%h"]
        return options, f"{upstream.repository_url}.git", "HEAD"

    source = package.source_pattern
    is_from_forge = not source or str(source).lower().startswith(upstream.repository_url.lower())
    if upstream.forge and is_from_forge:
        # Tags are listed by git on every forge, while the forges' pages keep changing.
        prefix = "v?" if upstream.tag_prefix in ("", "v") else re.escape(upstream.tag_prefix)
        page = f"{upstream.repository_url}.git"
        return ["mode=git", *options], page, f"refs/tags/{prefix}(\\d\\S*)"

    if not source.has_version:
        return None
    # uscan takes a version in a directory's name as a pattern too.
    pattern = source.spell(version="\0")
    directory, _, file_name = pattern.rpartition("/")
    if "\0" not in file_name:
        return None
    before, *rest = (re.escape(part) for part in file_name.split("\0"))
    page = directory.replace("\0", r"(\d[\w.]*)")
    return options, f"{page}/", before + r"(\d\S*?)" + r"\d\S*?".join(rest)


def upstream_metadata(package: Package) -> str:
    """Return debian/upstream/metadata (DEP-12), or an empty string if no repository is known."""
    upstream = package.upstream
    if not upstream.forge:
        return ""
    fields = {
        "Bug-Database": upstream.issues_url,
        "Bug-Submit": f"{upstream.issues_url}/new",
        "Repository": f"{upstream.repository_url}.git",
        "Repository-Browse": upstream.repository_url,
    }
    return "---\n" + "".join(f"{name}: {value}\n" for name, value in fields.items())

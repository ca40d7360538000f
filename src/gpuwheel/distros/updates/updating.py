"""Work out how a rendered recipe and the files in its destination become one. Nothing is written.

There are three sides to each file: the base, which gpuwheel rendered last; the packager's, which is
in the destination; and the new rendering. A file that gpuwheel cannot show to be its own is the
packager's. `destination` says whose a file is, `merge.rules` has what differs between the distros,
and `writing` carries out the plan.
"""

import logging
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Literal

from gpuwheel.core.errors import Location
from gpuwheel.core.findings import Code, Finding, Severity
from gpuwheel.distros.base import DistroRecipe, RecipeFiles
from gpuwheel.distros.merge.merging import (
    merge_lists,
    merge_texts,
    resembles,
    similarity,
    split_lines,
)
from gpuwheel.distros.merge.rules import Lineage, update_rules
from gpuwheel.distros.merge.state import BaseFile, RecipeBase
from gpuwheel.distros.updates.destination import Destination, is_runner
from gpuwheel.distros.updates.messages import REMEDY, show_conflicts, show_difference
from gpuwheel.smoke.carried import STANDALONE_RUNNER

logger = logging.getLogger(__name__)

OnConflict = Literal["stop", "keep", "replace"]
"""What a conflict leads to: an error, the packager's side, or gpuwheel's side and a saved copy."""


@dataclass(kw_only=True)
class UpdatePlan:
    """All that a run would do to the destination, by the files' names there."""

    files: RecipeFiles = field(default_factory=dict)
    """The recipe's files as they should be, with the hand edits. Many may be so already."""
    removed: list[str] = field(default_factory=list)
    saved: RecipeFiles = field(default_factory=dict)
    """The files of which a copy must be kept, since something in them is about to be replaced."""
    uncommitted: list[str] = field(default_factory=list)
    """The smoke runner's files that the destination's .gitignore names."""
    misversioned: list[str] = field(default_factory=list)
    """The files that an edit holds at another version than the project's."""
    base: dict[str, BaseFile] = field(default_factory=dict)
    """The next run's base."""
    previous: RecipeBase
    findings: list[Finding] = field(default_factory=list)
    """An error among them means that the plan must not be carried out."""


@dataclass(frozen=True, kw_only=True)
class _Sides:
    """The three sides of one file that exists in the destination."""

    lineage: Lineage
    base: BaseFile | None
    edited: bytes
    new: bytes


def plan_update(recipe: DistroRecipe, files: RecipeFiles, on_conflict: OnConflict) -> UpdatePlan:
    """Plan how the rendered `files` go into the recipe's destination."""
    return _UpdatePlanner(recipe, files, on_conflict).plan()


class _UpdatePlanner:
    def __init__(self, recipe: DistroRecipe, files: RecipeFiles, on_conflict: OnConflict) -> None:
        self._recipe = recipe
        self._rendered = files
        self._on_conflict = on_conflict
        self._rules = update_rules(recipe)
        self._destination = Destination(recipe, self._rules)
        self._base = self._destination.base
        self._is_stored = self._destination.has_stored_base
        self._plan = UpdatePlan(previous=self._destination.stored_base)

    def plan(self) -> UpdatePlan:
        # Whether a deleted patch comes back depends on the merged files that could name it.
        for name in sorted(self._rendered, key=self._is_copy):
            self._plan_rendered(name, self._rendered[name])
        obsolete = sorted(self._base.files.keys() - self._rendered.keys())
        for name in sorted(obsolete, key=self._is_recorded_copy):
            self._plan_obsolete(name, self._base.files[name])
        self._plan.files = self._rules.finished(self._plan.files, self._plan.removed)
        self._plan.findings += self._rules.findings()

        previous = self._plan.previous.version
        version = self._recipe.package.version
        if previous and version < previous:
            message = (
                f"The recipe goes back from {previous} to {version}. A package manager will not "
                "take that for an update."
            )
            self._plan.findings.append(Finding("warning", "recipe-downgraded", message))
        return self._plan

    # Files that are rendered.

    def _plan_rendered(self, name: str, new: bytes) -> None:
        history = self._rules.add_to_history(name, new, self._destination.read(name) or b"")
        if history is not None:
            self._plan_history(name, history)
            return
        if is_runner(name) and self._destination.is_ignored(name):
            self._plan_uncommitted(name, new)
            return

        lineage = self._rules.lineage(name, self._base)
        lineage = self._destination.follow_rename(lineage, {*self._rendered, *self._plan.files})
        record = BaseFile.of(new, is_copy=self._is_copy(name))
        if lineage.target != name and not self._rules.stays(name):
            record = replace(record, renamed_to=lineage.target)
        self._plan.base[name] = record

        edited = self._destination.read(lineage.source)
        if edited is None:
            self._plan_absent(name, new)
            return
        sides = self._gather_sides(lineage, edited, new)
        if self._rules.is_descriptive(name) and not self._is_known(sides):
            del self._plan.base[name]
            self._plan.files[name] = edited
            message = (
                "gpuwheel has no record of writing this file, so it stays as it is. See that it "
                "fits the recipe, or delete it to get gpuwheel's."
            )
            self._report("warning", "recipe-kept", message, name)
            return
        merged = self._merge_copy(sides) if self._is_copy(name) else self._merge_text(sides)
        self._accept(sides, merged)
        if self._is_packagers_patch(sides) and merged == edited:
            self._plan.base[name] = replace(record, was_found=True)

    def _plan_history(self, name: str, history: bytes) -> None:
        """Write a file that lists every version, and tell if it had another archive for this one.

        That is routine only for an archive that gpuwheel packs from the project's present files.
        """
        self._plan.files[name] = history
        earlier = self._destination.read(name) or b""
        lost = set(split_lines(earlier)) - set(split_lines(history)) - {""}
        if lost and self._recipe.archive.files is None:
            difference = show_difference(earlier, history, "gpuwheel's")
            message = f"Lines of this file were replaced.{difference}See that the archive is right."
            self._report("warning", "recipe-replaced", message, name)
            self._plan.saved[name] = earlier

    def _is_packagers_patch(self, sides: _Sides) -> bool:
        """Say whether a file is a patch that gpuwheel did not put there, or the matrix's own."""
        name = sides.lineage.source
        if not self._is_copy(name) or is_runner(name):
            return False
        is_original = any(map(self._rules.path(name).samefile, self._recipe.patches))
        return is_original or sides.base is None or sides.base.was_found

    def _gather_sides(self, lineage: Lineage, edited: bytes, new: bytes) -> _Sides:
        """Find a file's base, and give all sides the same dates: its own, or a new file's."""
        if lineage.source == lineage.target:
            new = self._rules.with_dates_of(new, edited)
        else:
            edited = self._rules.with_dates_of(edited, new)
        base = self._base.files.get(lineage.base)
        if base and base.content is not None:
            is_certain = lineage.is_certain and self._is_stored
            is_ancestor = is_certain or resembles(edited, base.content)
            if not self._is_stored and similarity(edited, new) > similarity(edited, base.content):
                is_ancestor = False  # A later gpuwheel than 0.1.0 wrote it, and its base is lost.
            base = (
                BaseFile.of(self._rules.with_dates_of(base.content, new)) if is_ancestor else None
            )
        return _Sides(lineage=lineage, base=base, edited=edited, new=new)

    def _plan_uncommitted(self, name: str, new: bytes) -> None:
        """Renew a file that git ignores. A base, which is committed, cannot know its state."""
        self._plan.files[name] = new
        self._plan.uncommitted.append(name)
        existing = self._destination.read(name)
        if existing not in (None, new):
            self._plan.saved[name] = existing or b""

    def _plan_absent(self, name: str, new: bytes) -> None:
        """Write a file that is not there, unless the packager has deleted it for good."""
        was_deleted = (
            self._is_stored and name in self._base.files and not self._destination.is_cleared()
        )
        is_named = self._is_copy(name) and self._is_named(name, self._plan.files)
        is_needed = is_named or self._rules.is_essential(name)
        # --force brings back no patch, since it leaves the line that names one deleted.
        is_forced = self._on_conflict == "replace" and not self._is_copy(name)
        if was_deleted and not is_needed and not is_forced:
            self._report("note", "recipe-kept", "This file was deleted, and stays so.", name)
        else:
            self._plan.files[name] = new

    def _is_known(self, sides: _Sides) -> bool:
        """Say whether the packager's side is gpuwheel's work, or an edit of a stored base."""
        if split_lines(sides.edited) == split_lines(sides.new):
            return True
        return sides.base is not None and (self._is_stored or sides.base.matches(sides.edited))

    def _merge_copy(self, sides: _Sides) -> bytes:
        """Choose one side of a patch or a file of the runner. A mixture of two would not apply."""
        name = sides.lineage.source
        base = sides.base
        if sides.edited == sides.new:
            return sides.new
        if base and self._is_stored and base.sha256 == BaseFile.of(sides.new).sha256:
            return sides.edited
        if is_runner(name):
            # Every package of a destination shares the runner, and whichever comes first renews it.
            records = [
                base,
                *(other.files.get(name) for other in self._destination.other_bases.values()),
            ]
            if any(record and record.matches(sides.edited) for record in records):
                return sides.new
        elif owner := self._destination.other_owner(name):
            return self._choose_whole(sides, f"The recipe of {owner} has a file of this name too.")
        elif base and base.matches(sides.edited):
            self._warn_of_other_users(name)
            if base.was_found:
                self._save(sides)
            return sides.new
        if split_lines(sides.edited) == split_lines(sides.new):
            return sides.edited
        if base and self._is_stored:
            return self._choose_whole(sides, "This file was edited, and its original has changed.")
        return self._choose_whole(sides, self._no_record(sides))

    def _merge_text(self, sides: _Sides) -> bytes:
        lineage = sides.lineage
        base = sides.base.content if sides.base else None
        if split_lines(sides.edited) == split_lines(sides.new):
            return sides.edited
        if self._rules.is_list(lineage.target) and self._is_stored:
            return merge_lists(base=base or b"", edited=sides.edited, new=sides.new)
        if base is not None and self._is_known(sides):
            return self._merge_lines(sides, base)

        if base is not None and self._on_conflict == "keep":
            # What 0.1.0 would have written is only a guess at the base, so keep a way back.
            self._save(sides)
            return self._merge_lines(sides, base)
        if base is not None:
            cause = "This file is not as gpuwheel 0.1.0 wrote it, or the matrix has changed since."
            difference = show_difference(sides.edited, base, "gpuwheel 0.1.0's")
            return self._choose_whole(sides, cause, difference)
        is_unrelated = not resembles(sides.edited, sides.new)
        if lineage.source != lineage.target and is_unrelated:
            message = (
                f"gpuwheel has no record of writing this file, so {lineage.target} takes nothing "
                "over from it."
            )
            self._report("warning", "recipe-kept", message, lineage.source)
            return sides.new
        return self._choose_whole(sides, self._no_record(sides))

    def _merge_lines(self, sides: _Sides, base: bytes) -> bytes:
        merged = merge_texts(base=base, edited=sides.edited, new=sides.new)
        if merged.conflicts:
            cause = "Your edits and the new recipe change the same lines."
            self._report_conflict(
                sides, cause, show_conflicts(merged.conflicts), merged.conflicts[0].line
            )
        return merged.preferring_new if self._on_conflict == "replace" else merged.preferring_edited

    def _choose_whole(self, sides: _Sides, cause: str, difference: str = "") -> bytes:
        """Settle a conflict that is about a whole file."""
        difference = difference or show_difference(sides.edited, sides.new, "gpuwheel's")
        self._report_conflict(sides, cause, difference)
        return sides.new if self._on_conflict == "replace" else sides.edited

    def _accept(self, sides: _Sides, merged: bytes) -> None:
        """Put a merged file into the plan."""
        source = sides.lineage.source
        target = sides.lineage.target
        merged = self._rules.after_merge(
            target, before=sides.edited, merged=merged, rendered=sides.new
        )
        self._plan.files[target] = merged

        stated = self._rules.stated_version(target, merged)
        is_literal = stated is not None and "%" not in stated
        if is_literal and stated != self._rules.stated_version(target, sides.new):
            self._plan.misversioned.append(target)
        if source != target and sides.base and not self._rules.stays(source):
            self._plan.removed.append(source)
        elif PurePosixPath(source).parent != PurePosixPath(target).parent:
            message = (
                f"The package is now written as {target}. Move any files of your own there, and "
                "delete this directory."
            )
            self._report("warning", "recipe-kept", message, str(PurePosixPath(source).parent))

    # Files that are no longer rendered.

    def _plan_obsolete(self, name: str, base: BaseFile) -> None:
        """Remove a file that the recipe no longer has, if it is unedited and nothing needs it."""
        path = base.renamed_to or name
        if (
            path in self._plan.files
            or path in self._plan.removed
            or self._destination.other_owner(path)
        ):
            return
        content = self._destination.read(path) if self._rules.path(path).is_file() else None
        is_unedited = content is not None and base.matches(content)
        if self._rules.stays(name):
            revisions = f"{PurePosixPath(name).stem}*{PurePosixPath(name).suffix}"
            exists = self._rules.files_under(str(PurePosixPath(name).parent), revisions)
            if exists and (self._is_stored or is_unedited):
                self._plan.base[name] = base
        elif content is None or base.was_found:
            return
        elif base.content is None and self._is_named(name, self._all_main_files()):
            logger.debug("%s stays, since a recipe still names it", path)
            self._plan.base[name] = base
        elif is_unedited and not base.renamed_to and not self._rules.path(path).is_symlink():
            self._plan.removed.append(path)
        elif self._rules.is_list(name) and self._is_stored:
            self._plan.files[path] = merge_lists(base=base.content or b"", edited=content, new=b"")
        else:
            message = (
                "The recipe no longer has this file, which stays because it was edited. Move what "
                "you need of it elsewhere, and delete it."
            )
            self._report("warning", "recipe-kept", message, path)

    def _all_main_files(self) -> RecipeFiles:
        """Return the files that name others as they will be, with other versions' and packages'."""
        names = filter(self._rules.is_main, self._rules.nearby_files())
        existing = {
            name: self._destination.read(name) or b""
            for name in names
            if name not in self._plan.removed
        }
        return existing | self._plan.files

    def _is_named(self, name: str, files: RecipeFiles) -> bool:
        return bool(self._files_naming(name, files))

    def _files_naming(self, name: str, files: RecipeFiles) -> list[str]:
        """List the files that name a patch, or the script that imports a file of the runner."""
        is_dropped_alone = name not in self._rendered and any(map(is_runner, self._rendered))
        if is_runner(name) and not is_dropped_alone:
            name = STANDALONE_RUNNER
        return self._destination.files_naming(name, files)

    def _warn_of_other_users(self, name: str) -> None:
        users = self._files_naming(name, self._all_main_files())
        for user in (user for user in users if user not in self._plan.files):
            message = (
                f"This file uses {name}, which has changed. If it needs the earlier patch, give "
                "the new one another name."
            )
            self._plan.saved[name] = self._destination.read(name) or b""
            self._report("warning", "recipe-kept", message, user)

    # Reporting.

    def _report_conflict(
        self, sides: _Sides, cause: str, shown: str, line: int | None = None
    ) -> None:
        name = sides.lineage.source
        match self._on_conflict:
            case "stop":
                self._report("error", "recipe-conflict", f"{cause}{shown}{REMEDY}", name, line)
            case "keep":
                self._report("warning", "recipe-kept", f"{cause}{shown}Yours was kept.", name, line)
            case "replace":
                message = f"{cause}{shown}gpuwheel's was written."
                self._report("warning", "recipe-replaced", message, name, line)
                self._save(sides)

    def _save(self, sides: _Sides) -> None:
        """Keep a copy of the packager's side, unless that file itself stays."""
        lineage = sides.lineage
        if lineage.source == lineage.target or not self._rules.stays(lineage.source):
            self._plan.saved[lineage.source] = sides.edited

    def _no_record(self, sides: _Sides) -> str:
        owner = self._destination.other_owner(sides.lineage.source)
        if owner:
            return f"This file is part of the recipe of {owner}."
        if self._plan.previous.is_damaged:
            path = self._destination.base_path
            return f"gpuwheel cannot tell your edits from its own text: {path} is damaged."
        return "gpuwheel has no record of writing this file, and would write another text."

    def _report(
        self, severity: Severity, code: Code, message: str, name: str, line: int | None = None
    ) -> None:
        where = Location(self._rules.path(name), line)
        finding = Finding(severity, code, message, where=where, waivable=severity != "error")
        self._plan.findings.append(finding)

    # Facts about files.

    def _is_copy(self, name: str) -> bool:
        """Say whether a rendered file is a patch or a file of the smoke runner."""
        patches = [patch.name for patch in self._recipe.patches]
        return is_runner(name) or name.endswith((".patch", ".diff", *patches))

    def _is_recorded_copy(self, name: str) -> bool:
        return self._base.files[name].content is None

"""A state machine that does what a maintainer does, both for real and in the specification."""

import copy
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from helpers import git

from . import specification as spec
from .project import Repository, copy_over, gpuwheel, sha256_of
from .specification import CPU, CUDA, DEVICES, SDIST, Checkout, Record, Run, Waiver, Wheelhouse

HERE, THERE = "here", "there"
CODES = (
    "artifact-missing",
    "source-mismatch",
    "smoke-failed",
    "evidence-missing",
    "evidence-stale",
)
CELL_OF = {device: cell for cell, devices in DEVICES.items() for device in devices}


class Disagreement(AssertionError):
    """The gate did not do what the specification says."""


@dataclass
class Commit:
    sha: str
    checkout: Checkout
    tagged: bool = False


@dataclass
class Release:
    """One repository and two machines' wheelhouses. Each method changes the disk and the model."""

    directory: Path
    repository: Repository
    tree: Checkout = field(default_factory=Checkout)
    commits: list[Commit] = field(default_factory=list)
    has_hidden_edits: bool = False
    wheelhouses: dict[str, Wheelhouse] = field(default_factory=dict)
    evidence_files: dict[Run, Path] = field(default_factory=dict)
    """Where each run lies, relative to a wheelhouse that has it."""

    def checkout(self, number=None):
        """Return a commit's content, or else the working tree's, as a build would see it."""
        if number is None:
            head = self.checkout(len(self.commits) - 1)
            tree = replace(self.tree, git_state=head.git_state)
            return replace(tree, is_committed=tree.copied == head.copied)
        commit = self.commits[number]
        if self.repository.versioned_by_git:
            return replace(commit.checkout, git_state=(number, commit.tagged))
        return commit.checkout

    def run(self, command, machine, *args):
        out = self.directory / machine
        return gpuwheel(command, "-m", self.repository.matrix, "--out", out, *args)

    def edit(self, tree, *, hidden=False):
        self.tree = tree
        self.repository.write(tree, hidden=hidden)
        self.has_hidden_edits |= hidden

    def commit(self):
        self.commits.append(Commit(self.repository.commit(unhide=self.has_hidden_edits), self.tree))
        self.has_hidden_edits = False

    def tag(self):
        git(self.repository.root, "tag", f"v{len(self.commits)}")
        self.commits[-1].tagged = True

    def build(self, machine, artifacts):
        options = ["--engine=local", "--locked", "--no-guards", "--compile-cache=off"]
        options += [f"--only={cell}" for cell in artifacts if cell != SDIST]
        if SDIST not in artifacts:
            options.append("--no-sdist")
        result = self.run("build", machine, *options)
        assert result.status == 0, result.text
        paths = [cell["wheel"] for cell in result.json["cells"]] + result.json["sdists"]
        for artifact, path in zip(artifacts, map(Path, paths), strict=True):
            inputs = self.checkout().inputs(artifact)
            record = Record(
                path.name, sha256_of(path), self.tree.version, inputs, self.tree.installed
            )
            self.wheelhouses[machine].add_build(artifact, record)

    def smoke(self, machine, devices, *, passed, python="3.13"):
        """Test each device's wheel with the working tree's tests, if the machine has it whole."""
        wheelhouse = self.wheelhouses[machine]
        runs = []
        for device in devices:
            cell = CELL_OF[device]
            if wheelhouse.present(cell) and not wheelhouse.is_damaged(cell):
                number = len(self.evidence_files) + len(runs)
                record = wheelhouse.records[cell]
                runs.append(Run(number, cell, device, record, self.tree.tests, passed, python))
        if not runs:
            return
        out = self.directory / machine
        result = self.repository.smoke(runs, out)
        assert len(result.json.get("results", ())) == len(runs), result.text
        for run, stored in zip(runs, result.json["results"], strict=True):
            self.evidence_files[run] = Path(stored["path"]).relative_to(out)
        wheelhouse.runs.update(runs)

    def withdraw(self, machine, run):
        path = self.directory / machine / self.evidence_files[run]
        result = self.run("smoke", machine, "--withdraw", path, "--reason", "The GPU was faulty")
        assert result.status == 0, result.text
        self.wheelhouses[machine].withdrawn.add(run)

    def merge(self, source, destination):
        copy_over(self.directory / source, self.directory / destination)
        self.wheelhouses[destination].copy_from(self.wheelhouses[source])

    def damage(self, machine, artifact, how):
        wheelhouse = self.wheelhouses[machine]
        name = wheelhouse.records[artifact].file
        if how == "add a stray file":
            name = name.replace("demo-1.", "demo-9.")
        path = self.directory / machine / artifact / name
        if how == "delete":
            path.unlink(missing_ok=True)
            wheelhouse.files.pop((artifact, name), None)
            return
        data = path.read_bytes() if path.exists() else b""
        # With a byte at its end, the archive still opens and passes the audit.
        path.write_bytes(data[:100] if how == "truncate" else data + b"\0")
        wheelhouse.files[artifact, name] = sha256_of(path)

    def damage_result(self, machine, run):
        path = self.directory / machine / self.evidence_files[run]
        path.write_bytes(path.read_bytes()[:100])
        self.wheelhouses[machine].unreadable.add(run)

    def check_gate(self, number=None):
        """Hold the gate, on the working tree or on a commit, to the model. Return its verdict."""
        wheelhouse = self.wheelhouses[HERE]
        checkout = self.checkout(number)
        allowed = {
            artifact: spec.may_release(wheelhouse, checkout, artifact)
            for artifact in (CPU, CUDA, SDIST)
        }
        should_pass = all(allowed.values())
        expected = {
            "status": 0 if should_pass else 1,
            "cells": {cell: allowed[cell] for cell in DEVICES},
            "staged": spec.files_to_stage(wheelhouse) if should_pass else {},
        }

        stage = self.directory / "stage"
        options = [] if number is None else ["--commit", self.commits[number].sha]
        result = self.run("gate", HERE, "--stage", stage, *options)
        actual = {
            "status": result.status,
            "cells": {c["id"]: c["status"] != "refused" for c in result.json.get("cells", ())},
            "staged": {path.name: sha256_of(path) for path in stage.glob("*")},
        }
        shutil.rmtree(stage, ignore_errors=True)
        if actual != expected:
            raise Disagreement(f"expected {expected}\nbut got  {actual}\n{result.err}")
        return should_pass


class StartingPoints:
    """A release that passes, for each layout of the repository. It is built once and copied."""

    def __init__(self, directory):
        self._live = directory / "live"
        self._saved = {}
        for versioned_by_git in (False, True):
            self._live.mkdir()
            release = Release(self._live, Repository(self._live / "repository", versioned_by_git))
            release.wheelhouses = {HERE: Wheelhouse(), THERE: Wheelhouse()}
            release.repository.create(release.tree)
            release.commit()
            release.build(HERE, (CPU, CUDA, SDIST))
            release.merge(HERE, THERE)
            release.smoke(HERE, CELL_OF, passed=True)
            files = self._live.rename(directory / f"saved-{versioned_by_git}")
            self._saved[versioned_by_git] = (release, files)

    def restore(self, versioned_by_git):
        release, files = self._saved[versioned_by_git]
        shutil.rmtree(self._live, ignore_errors=True)
        copy_over(files, self._live)
        return copy.deepcopy(release)


@dataclass
class Tally:
    histories: int = 0
    gates: int = 0
    passes: int = 0


# The gate runs here, so most of the steps do too.
machines = st.sampled_from([HERE, HERE, THERE])
after_an_edit = st.sampled_from(["leave", "commit", "hide"])
devices = st.sampled_from(list(CELL_OF))
pythons = st.sampled_from(["3.12", "3.14", "3.14"])
artifacts = st.sampled_from([CPU, CUDA, SDIST])
waivers = st.sampled_from(
    [Waiver(code, cell) for code in CODES for cell in DEVICES]
    + [Waiver(code, CUDA, gpu) for code in CODES[2:] for gpu in DEVICES[CUDA]]
)


class Maintainer(RuleBasedStateMachine):
    """Starts from a release that passes, and asks the gate again after every step."""

    def __init__(self, starting_points, tally):
        super().__init__()
        self.starting_points = starting_points
        self.tally = tally

    @initialize(versioned_by_git=st.sampled_from([False] * 4 + [True]), data=st.data())
    def start(self, versioned_by_git, data):
        self.release = self.starting_points.restore(versioned_by_git)
        self.data = data
        self.is_at_start = True
        self.tally.histories += 1

    def edit(self, part, then):
        """Switch a part between its two texts, so that a second edit undoes the first."""
        tree = self.release.tree
        self.release.edit(replace(tree, **{part: 1 - getattr(tree, part)}), hidden=then == "hide")
        if then == "commit":
            self.release.commit()

    @rule(part=st.sampled_from(["source", "version", "test_file", "notes"]), then=after_an_edit)
    def edit_a_file(self, part, then):
        self.edit(part, then)

    @rule(
        part=st.sampled_from(
            ["env", "cuda_cmake", "smoke_args", "test_python", "cpu_lock", "cuda_lock"]
        ),
        then=after_an_edit,
    )
    def edit_a_setting_or_the_lock(self, part, then):
        self.edit(part, then)

    def has_edits(self):
        return self.release.tree != self.release.commits[-1].checkout

    @precondition(has_edits)
    @rule()
    def revert(self):
        self.release.edit(self.release.commits[-1].checkout)

    @precondition(has_edits)
    @rule()
    def commit(self):
        self.release.commit()

    @precondition(lambda self: not self.release.commits[-1].tagged)
    @rule()
    def tag(self):
        self.release.tag()

    @rule(
        machine=machines,
        artifacts=st.sampled_from([(CPU, CUDA, SDIST), (CPU, CUDA), (CPU, SDIST), (CUDA,)]),
    )
    def build(self, machine, artifacts):
        self.release.build(machine, artifacts)

    @rule(machine=machines, device=devices, passed=st.booleans(), python=pythons)
    def smoke(self, machine, device, passed, python):
        self.release.smoke(machine, [device], passed=passed, python=python)

    @rule(machine=machines)
    def build_and_smoke_everything(self, machine):
        self.release.build(machine, (CPU, CUDA, SDIST))
        self.release.smoke(machine, CELL_OF, passed=True)

    @rule(part=st.sampled_from(["notes", "test_file", "version"]), smoke_again=st.booleans())
    def commit_what_mends_nothing_and_rebuild(self, part, smoke_again):
        self.edit(part, "commit")
        self.release.build(HERE, (CPU, CUDA, SDIST))
        if smoke_again:
            self.release.smoke(HERE, CELL_OF, passed=True)

    @rule(direction=st.sampled_from([(THERE, HERE), (HERE, THERE)]))
    def merge(self, direction):
        self.release.merge(*direction)

    @rule(
        machine=machines,
        artifact=artifacts,
        how=st.sampled_from(["truncate", "append", "delete", "add a stray file", "cut a result"]),
    )
    def damage(self, machine, artifact, how):
        runs = sorted(self.release.wheelhouses[machine].runs)
        if how != "cut a result":
            self.release.damage(machine, artifact, how)
        elif runs:
            self.release.damage_result(machine, runs[-1])

    @rule(waiver=waivers, commit=st.booleans())
    def waive(self, waiver, commit):
        """Add a waiver, or take it out if it is there."""
        tree = self.release.tree
        self.release.edit(replace(tree, waivers=tree.waivers ^ {waiver}))
        if commit:
            self.release.commit()

    def tempting_waivers(self):
        """List the waivers that name a present fault, rightly or for the wrong GPU."""
        wheelhouse = self.release.wheelhouses[HERE]
        found = set()
        for cell in DEVICES:
            if wheelhouse.is_damaged(cell):
                found.add(Waiver("artifact-missing", cell))
            for code, device in spec.faults(wheelhouse, self.release.checkout(), cell):
                found.add(Waiver(code, cell))
                if device in DEVICES[CUDA]:
                    found.update(Waiver(code, cell, gpu) for gpu in DEVICES[CUDA])
        return sorted(found - self.release.tree.waivers)

    @precondition(tempting_waivers)
    @rule(commit=st.booleans())
    def waive_a_present_fault(self, commit):
        self.waive(self.data.draw(st.sampled_from(self.tempting_waivers()), label="waive"), commit)

    def standing_failures(self):
        return sorted(
            (machine, run)
            for machine, wheelhouse in self.release.wheelhouses.items()
            for run in wheelhouse.standing_runs
            if not run.passed
        )

    @precondition(standing_failures)
    @rule()
    def withdraw(self):
        machine, run = self.data.draw(st.sampled_from(self.standing_failures()), label="withdraw")
        self.release.withdraw(machine, run)

    @invariant()
    def gate(self):
        if self.is_at_start:
            self.is_at_start = False
            return
        last = len(self.release.commits) - 1
        number = self.data.draw(st.sampled_from([None, None, last, *range(last)]), label="--commit")
        self.tally.gates += 1
        self.tally.passes += self.release.check_gate(number)

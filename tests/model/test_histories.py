"""Random histories of a release, in which the real gate must always agree with `specification`.

`maintainer` has the steps of a history, and `project` the repository that they act on. When a test
fails, Hypothesis prints the shortest history that it can find. `-rP` shows how many gates passed.
"""

import contextlib
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.internal.conjecture.engine import ConjectureRunner
from hypothesis.stateful import run_state_machine_as_test
from hypothesis.strategies._internal.featureflags import FeatureFlags

from gpuwheel.matrix.load import Matrix
from gpuwheel.wheelhouse.directories import Artifact

from .maintainer import Disagreement, Maintainer, StartingPoints, Tally
from .project import exporting_each_commit_once, skip_overheads, use_fake_toolchain


@pytest.fixture(scope="module")
def starting_points():
    # Histories make and delete small files by the million, which is twice as fast in memory.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=memory) as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUWHEEL_CACHE", str(Path(scratch, "cache")))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        # The same steps then give the same commits, and so the same wheels, in every run.
        patch.setenv("GIT_AUTHOR_DATE", "2026-01-01T00:00:00Z")
        patch.setenv("GIT_COMMITTER_DATE", "2026-01-01T00:00:00Z")
        use_fake_toolchain(patch)
        skip_overheads(patch)
        yield StartingPoints(Path(scratch))


@contextlib.contextmanager
def independent_histories():
    """Have Hypothesis draw each history afresh, and from all the rules.

    By default it switches most rules off in a history, and then tries near copies of it. That suits
    cheap tests, but here a third of the histories were duplicates, and many held only commits.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FeatureFlags, "is_enabled", lambda *args: True)
        patch.setattr(ConjectureRunner, "generate_mutations_from", lambda *args: None)
        yield


def play(starting_points, *, histories, seed_number, steps=8, shrink=True):
    """Play this many histories, and raise `Disagreement` if the gate departs from the model."""
    tally = Tally()
    options = settings(
        max_examples=histories,
        stateful_step_count=steps,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
    )
    start = time.monotonic()
    make_machine = seed(seed_number)(lambda: Maintainer(starting_points, tally))
    with independent_histories():
        run_state_machine_as_test(make_machine, settings=options)
    print(f"{tally} in {time.monotonic() - start:.0f} s")
    return tally


def assert_both_verdicts_were_common(tally):
    """A gate that always refused would agree with a model whose histories never reach a pass."""
    assert 0.25 < tally.passes / tally.gates < 0.75, tally


def test_the_gate_agrees_with_the_model(starting_points):
    assert_both_verdicts_were_common(play(starting_points, histories=20, seed_number=0))


@pytest.mark.slow
@pytest.mark.parametrize("seed_number", range(1, 11))
def test_the_gate_agrees_with_the_model_in_2000_histories(starting_points, seed_number):
    with exporting_each_commit_once():
        tally = play(starting_points, histories=200, seed_number=seed_number, steps=7)
    assert_both_verdicts_were_common(tally)


def ignore_a_standing_failure(monkeypatch):
    monkeypatch.setattr("gpuwheel.release.gate.evidence.is_failure", lambda run: False)


def let_a_rebuild_clear_a_failure(monkeypatch):
    monkeypatch.setattr(Artifact, "installed_digest", property(lambda self: self.content_digest))


def skip_the_comparison_of_provenance(monkeypatch):
    monkeypatch.setattr("gpuwheel.release.gate.run.check_origin", lambda *args: [])


def ignore_the_named_pythons(monkeypatch):
    monkeypatch.setattr("gpuwheel.release.gate.evidence.check_versions", lambda state: [])


def let_a_waiver_admit_a_damaged_file(monkeypatch):
    real_waive = Matrix.waive

    def waive_anything(matrix, findings):
        return real_waive(matrix, [replace(finding, waivable=True) for finding in findings])

    monkeypatch.setattr(Matrix, "waive", waive_anything)


@pytest.mark.long
@pytest.mark.parametrize(
    "plant",
    [
        skip_the_comparison_of_provenance,
        # These take from dozens to hundreds of histories to show.
        pytest.param(ignore_a_standing_failure, marks=pytest.mark.slow),
        pytest.param(ignore_the_named_pythons, marks=pytest.mark.slow),
        pytest.param(let_a_rebuild_clear_a_failure, marks=pytest.mark.slow),
        pytest.param(let_a_waiver_admit_a_damaged_file, marks=pytest.mark.slow),
    ],
)
def test_a_fault_in_the_gate_is_found(starting_points, monkeypatch, plant):
    plant(monkeypatch)
    with pytest.raises(Disagreement):
        play(starting_points, histories=500, seed_number=0, shrink=False)

"""The front end's hooks run in forked processes, and nothing can tell but the clock."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwheel.build import front_end_main

PROGRAM = "from build.__main__ import entrypoint\nentrypoint()"
# It takes the name of a back end whose modules are shared, and notes each import and each hook.
BACK_END = """
import atexit, json, os, sys
def note(*words):
    with open("notes", "a") as file:
        print(json.dumps(words), file=file)
note("imported")
calls = []
sys.path.append("vendored")
def hook(name):
    calls.append(name)
    note(calls, "build" in sys.modules, os.environ.get("LEFT_BEHIND"), sys.path)
    os.environ["LEFT_BEHIND"] = name
    atexit.register(note, "ended")
    exec(os.environ.get(name, ""))
def get_requires_for_build_wheel(config_settings=None):
    hook("ASK")
    return os.environ.get("NEEDS", "").split()
def build_wheel(directory, config_settings=None, metadata_directory=None):
    hook("BUILD")
    note(config_settings)
    return "a-1-py3-none-any.whl"
"""


@pytest.fixture
def front_end(tmp_path):
    """Give a function that runs pypa/build, and returns its status, output and the notes."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/mesonpy.py").write_text(BACK_END)
    (tmp_path / "site/unknown.py").write_text(BACK_END)
    (tmp_path / "site/program").write_text(PROGRAM)
    (tmp_path / "vendored/extra-1.dist-info").mkdir(parents=True)
    (tmp_path / "vendored/extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")

    def run(*, forking=True, back_end="mesonpy", more="", **variables):
        table = f'[build-system]\nrequires = []\nbuild-backend = "{back_end}"\n{more}'
        (tmp_path / "pyproject.toml").write_text(table)
        notes = tmp_path / "notes"
        notes.write_text("")
        wrapper = [Path(front_end_main.__file__)] if forking else []
        options = ["--no-isolation", "--wheel", "--config-setting=a=é b"]
        done = subprocess.run(
            [sys.executable, "-P", *wrapper, tmp_path / "site/program", *options],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(tmp_path / "site"), **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return done.returncode, done.stdout, [*map(json.loads, notes.read_text().splitlines())]

    return run


def test_hooks_see_what_new_pythons_would_and_the_back_end_is_imported_once(front_end):
    status, output, notes = front_end()
    plain_status, plain_output, plain_notes = front_end(forking=False)
    assert (status, output) == (plain_status, plain_output)
    assert (status, notes.count(["imported"]), plain_notes.count(["imported"])) == (0, 1, 2)
    assert notes[1:] == [note for note in plain_notes if note != ["imported"]]
    assert notes[-2:] == [[{"a": "é b"}], ["ended"]]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"NEEDS": "extra"}, "dependencies"),
        ({"ASK": "1 / 0"}, "ZeroDivisionError"),
        ({"BUILD": "os.kill(os.getpid(), 9)"}, "when trying to invoke build_wheel"),
        ({"more": "]"}, "ERROR Failed to parse"),
    ],
)
def test_failure_is_reported_by_the_front_end(front_end, variables, message):
    status, output, _ = front_end(**variables)
    assert status == 1
    assert message in output


@pytest.mark.parametrize("how", [{"back_end": "unknown"}, {"more": 'backend-path = ["site"]'}])
def test_other_back_ends_get_new_pythons(front_end, how):
    status, _, notes = front_end(**how)
    assert (status, notes.count(["imported"])) == (0, 2)

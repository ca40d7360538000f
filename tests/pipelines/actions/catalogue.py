"""The actions that have a stand-in, each with the inputs and defaults of its action.yml.

Run as a module, with an action's name, this is that action.
"""

import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pipelines.actions import artifacts, cache, checkout, setup_python
from pipelines.actions.toolkit import ActionFailed


@dataclass(frozen=True)
class Action:
    commit: str
    """The pin that the stand-in stands for. When a pin moves, compare it with the new source."""
    run: Callable[[Mapping[str, str]], None]
    inputs: Mapping[str, str]
    """The inputs that the stand-in acts on, with their defaults. Any other is refused."""
    outputs: tuple[str, ...] = ()


_CACHE_COMMIT = "27d5ce7f107fe9357f9df03efb73ab90386fccae"

ACTIONS = {
    "actions/checkout": Action(
        "3d3c42e5aac5ba805825da76410c181273ba90b1",
        checkout.checkout,
        {
            "token": "${{ github.token }}",
            "persist-credentials": "true",
            "path": "",
            "clean": "true",
            "fetch-depth": "1",
            "fetch-tags": "false",
            "submodules": "false",
        },
        ("ref", "commit"),
    ),
    "actions/setup-python": Action(
        "5fda3b95a4ea91299a34e894583c3862153e4b97",
        setup_python.setup_python,
        {"python-version": "", "update-environment": "true"},
        ("python-version", "python-path"),
    ),
    # Written from v7.0.0, one release before the pin.
    "actions/upload-artifact": Action(
        "043fb46d1a93c77aae656e7c1c64a875d1fc6a0a",
        artifacts.upload,
        {
            "name": "artifact",
            "path": "",
            "if-no-files-found": "warn",
            "retention-days": "",
            "compression-level": "6",
            "overwrite": "false",
            "include-hidden-files": "false",
        },
    ),
    "actions/download-artifact": Action(
        "3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c",
        artifacts.download,
        {"name": "", "path": "", "pattern": "", "merge-multiple": "false"},
        ("download-path",),
    ),
    "actions/cache/restore": Action(
        _CACHE_COMMIT,
        cache.restore,
        {"path": "", "key": "", "restore-keys": "", "fail-on-cache-miss": "false"},
        ("cache-hit", "cache-matched-key"),
    ),
    "actions/cache/save": Action(_CACHE_COMMIT, cache.save, {"path": "", "key": ""}),
}


def check_step(step):
    """Refuse a step whose action has no stand-in, which act would try to download."""
    name, _, commit = step["uses"].partition("@")
    if name not in ACTIONS or ACTIONS[name].commit != commit:
        raise ActionFailed(f"there is no stand-in for {step['uses']}")
    unknown = set(step.get("with", ())) - set(ACTIONS[name].inputs)
    if unknown:
        raise ActionFailed(f"the stand-in for {name} has no input {', '.join(sorted(unknown))}")


def write_actions(directory):
    """Write each stand-in as a composite action. Return the flags that make act use them."""
    tests = Path(__file__).parents[2]
    flags = set()
    for name, action in ACTIONS.items():
        step = {
            "id": "stand-in",
            "shell": "bash",
            "env": {_variable(key): f"${{{{ inputs.{key} }}}}" for key in action.inputs},
            "run": f"PYTHONPATH='{tests}' '{sys.executable}' -P -m {__name__} {name}",
        }
        outputs = {key: f"${{{{ steps.stand-in.outputs.{key} }}}}" for key in action.outputs}
        document = {
            "name": name,
            "inputs": {key: {"default": default} for key, default in action.inputs.items()},
            "outputs": {key: {"value": value} for key, value in outputs.items()},
            "runs": {"using": "composite", "steps": [step]},
        }
        (directory / name).mkdir(parents=True, exist_ok=True)
        (directory / name / "action.yml").write_text(json.dumps(document, indent=2))
        repository = "/".join(name.split("/")[:2])
        flags.add(f"--local-repository={repository}@{action.commit}={directory / repository}")
    return sorted(flags)


def _variable(input_name):
    return "WITH_" + input_name.upper().replace("-", "_")


def main(name):
    action = ACTIONS[name]
    try:
        action.run({key: os.environ[_variable(key)].strip() for key in action.inputs})
    except ActionFailed as failure:
        sys.exit(f"::error::{failure}")


if __name__ == "__main__":
    main(sys.argv[1])

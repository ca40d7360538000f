"""selector.json, which holds all that the selector knows, and what its user may tell it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from .choice import InstallOption, SelectionError

RELEASE_FILE = "selector.json"


@dataclass(frozen=True)
class SelectorRelease:
    """One version of one project."""

    name: str
    version: str
    index_url: str
    cpu_fallback: bool
    pythons: list[str]
    """The Pythons that the options tell apart. The last version stands for all later ones."""
    finders: list[str]
    """The modules beside this one that find each vendor's GPUs, the preferred vendor first."""
    chips_by_name: dict[str, str]
    """The architecture of each GPU, by every spelling that `gpu_key` gives for it."""
    brand_words: list[str]
    options: list[InstallOption]

    @classmethod
    def read(cls) -> SelectorRelease:
        data = json.loads(Path(__file__).with_name(RELEASE_FILE).read_text("utf-8"))
        options = [InstallOption.from_json(option) for option in data["options"]]
        return cls(**{**data, "options": options})


def gpu_key(name: str, brand_words: list[str]) -> str:
    """Reduce a GPU's name to its letters and digits: "GeForce RTX 4090" is rtx4090."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    return "".join(word for word in words if word not in brand_words)


@dataclass(frozen=True)
class UserChoices:
    """What the user has forced. An empty text leaves the matter to the selector."""

    gpu: str
    driver: str
    torch: str
    label: str
    index: str

    @classmethod
    def read(cls, config_settings: Mapping[str, Any] | None) -> UserChoices:
        """Take each from the installer's option -C, as in gpu=H100, or else from its variable."""
        values = {}
        for field in fields(cls):
            value = (config_settings or {}).get(
                field.name, os.environ.get(variable(field.name), "")
            )
            if not isinstance(value, str):
                raise SelectionError(f"The setting {field.name} is given more than once.")
            values[field.name] = value.strip()
        if values["driver"] and not re.fullmatch(r"[0-9]+(\.[0-9]+)*", values["driver"]):
            raise SelectionError(
                f"{variable('driver')} is '{values['driver']}', and not a version such as 580.65."
            )
        return cls(**values)


def variable(setting: str) -> str:
    """Name the environment variable for one of the user's choices."""
    return f"GPUWHEEL_INSTALL_{setting.upper()}"

"""Put lines of a spec under the conditions of the builds that need them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuwheel.distros.package import Package
from gpuwheel.distros.switches import OfferedBackend
from gpuwheel.distros.trees.model import InstallTree

BACKEND_CONDITIONS: Mapping[str, str] = {
    "rocm": "%{with rocm}",
    "cuda": "%{with cuda}",
    "cpu": "%{without rocm} && %{without cuda}",
}
"""The condition under which each back end is built."""


@dataclass(frozen=True, kw_only=True)
class SwitchSetting:
    """One way in which a spec can be built."""

    offered: OfferedBackend
    condition: str
    uses_hipblaslt: bool
    tree: InstallTree | None
    """What it installs, or None if that is not known."""


def switch_settings(package: Package) -> list[SwitchSetting]:
    """List each back end, and ROCm twice if hipBLASLt is a switch."""
    trees = package.trees
    settings = []
    for name, offered in package.backends.items():
        condition = BACKEND_CONDITIONS[name]
        if not offered.has_switch:
            sides = [(condition, name == "rocm" and offered.uses_hipblaslt, InstallTree())]
        else:
            sides = [
                (f"{condition} && %{{with hipblaslt}}", True, trees.without_lt),
                (f"{condition} && %{{without hipblaslt}}", False, trees.with_lt),
            ]
        for condition, uses_hipblaslt, of_other_side in sides:
            settings.append(
                SwitchSetting(
                    offered=offered,
                    condition=condition,
                    uses_hipblaslt=uses_hipblaslt,
                    tree=trees[name] - of_other_side if name in trees else None,
                )
            )
    return settings


def under_conditions(settings: Sequence[SwitchSetting], texts: Sequence[Sequence[str]]) -> str:
    """Write each setting's texts, so that one which several settings share appears once.

    Those that all share come first, with no condition. Otherwise their order is kept.
    """
    needed_by: dict[str, list[int]] = {}
    for index, own_texts in enumerate(texts):
        for text in dict.fromkeys(own_texts):
            needed_by.setdefault(text, []).append(index)
    groups: dict[str, list[str]] = {"": []}
    for text, indexes in needed_by.items():
        chosen = [settings[index] for index in indexes]
        groups.setdefault(any_of(settings, chosen), []).append(text)

    lines = []
    for condition, group in groups.items():
        lines += [f"%if {condition}", *group, "%endif"] if condition else group
    return "".join(f"{line}\n" for line in lines)


def any_of(settings: Sequence[SwitchSetting], chosen: Sequence[SwitchSetting]) -> str:
    """Return the condition that holds for the `chosen` settings, or "" if those are all."""
    conditions = {setting.condition for setting in chosen}
    left_out = [setting for setting in settings if setting.condition not in conditions]
    if not left_out:
        return ""
    partly_left_out = {setting.offered.backend for setting in left_out}
    alternatives = []
    for setting in chosen:
        backend = setting.offered.backend
        is_whole = backend not in partly_left_out
        alternatives.append(BACKEND_CONDITIONS[backend] if is_whole else setting.condition)
    alternatives = list(dict.fromkeys(alternatives))
    if len(alternatives) == 1:
        return alternatives[0]
    return " || ".join(f"({text})" if "&&" in text else text for text in alternatives)

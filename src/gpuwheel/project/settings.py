"""Say which of a cell's settings reach the bytes of its wheel.

The cache key and the build record both take them from here, so that the two cannot disagree.
"""

from gpuwheel.matrix.cell import Cell

SETTINGS_THAT_CHANGE_NO_BYTE = frozenset(
    {
        "defines",
        "device_code",
        "git",
        "max_size",
        "memory_per_job",
        "path",
        "shards",
        "smoke",
        "smoke_args",
        "smoke_checks",
        "smoke_env",
        "smoke_requires",
        "smoke_toolchain",
        "timeout",
    }
)
"""Any other setting counts, so a new one is safe. `git` and `path` show in what is copied."""

SETTINGS_LEFT_OUT_WHILE_EMPTY = frozenset({"name"})
"""These count only once they are set, so that a matrix without them keeps the digests it had."""


def build_settings(cell: Cell) -> dict[str, object]:
    """Return each setting that can change the cell's wheel as a JSON value, by its matrix key."""
    settings = cell.settings
    values: dict[str, object] = {}
    for name, value in settings:
        is_unset = name in SETTINGS_LEFT_OUT_WHILE_EMPTY and not value
        if name not in SETTINGS_THAT_CHANGE_NO_BYTE and not is_unset:
            values[name.replace("_", "-")] = value
    # As a list, because the order of the definitions is the order of CMake's arguments.
    values["cmake"] = list(settings.cmake.items())
    # Naming the default platform is not the same as leaving it out. See `repair._platform_tag`.
    values["platform"] = [settings.platform, "platform" in settings.model_fields_set]
    values["downloads"] = {name: file.model_dump() for name, file in settings.downloads.items()}
    # One copy may hold several projects, so its files alone do not say which of them was built.
    values["source-root"] = [settings.source_root, settings.path] if settings.source_root else None
    return values

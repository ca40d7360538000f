"""Tell every call of the shim whether it belongs to a shard, at no cost in imports."""

NOTES_VARIABLE = "GPUWHEEL_SHARD_NOTES"
"""It names the directory of `shards.notes`, and is set only during a shard's first pass."""

"""`gpuwheel build --shard I/N`: compile one share of a cell into the compile cache.

Start reading at `run.build_shard`. What happens where the build runs is in `shim/inside/shards/`.
"""

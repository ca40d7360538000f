"""`gpuwheel build --shard I/N`: compile one share of a cell into the compile cache."""

"""The compile cache, through which cells, runs and machines share what they compile.

    compiler shim -> inside, launcher_main -> object server -> store (-> shared store)
    `-------- where the build runs ------'    `------------- in gpuwheel ------------'

A compile is looked for in three ways, each slower than the one before:

1. `inside.direct`: by its command and the files that it read last time.
2. `launcher_main`: by its preprocessed text.
3. `inside.nvcc` and `inside.hip`: target by target, so that only what is missing is compiled.

`sccache.with_sccache` sets all of that up for one build. Finished wheels are cached apart from
this, by `gpuwheel.build.cache_entries`.

Whatever works around one release of sccache is marked "Workaround for sccache 0.16". Check each of
those before raising the upper bound on sccache in pyproject.toml.
"""

"""The compile cache, through which cells and runs share the object files that they compile.

    compiler shim -> launcher_main -> sccache -> object server -> object store (-> shared store)
    `---------- where the build runs -------'    `---------------- in gpuwheel ---------------'

`sccache.with_sccache` sets all of that up for one build, and `launcher_main` decides when an
object may be reused. Finished wheels are cached apart from this, by
`gpuwheel.build.cache_entries`.

Whatever works around one release of sccache is marked "Workaround for sccache 0.16". Check each of
those before raising the upper bound on sccache in pyproject.toml.
"""

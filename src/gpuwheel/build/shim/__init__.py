"""The compiler shim, through which every call of a compiler passes during a build.

    trampoline -> launcher -> inside.main -> the compile cache -> the real compiler
                                  `-> calls.jsonl -> watching, in gpuwheel

`installing.with_shim` sets it up for one build, `trampolines` decides where those scripts stand,
and `calls` reads the record. The package `inside` is what runs where the build does.
"""

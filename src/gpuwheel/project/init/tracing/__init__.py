"""Work out what a project's build files would do in one cell, without running them.

A reader follows the assignments, conditions and loops of a build file as far as their values are
known, and takes both ways where they are not. It starts no program, imports no module of the
project and writes no file.

- `trace` has the question, a `Scenario`, and the answer, a `Trace`. Start there.
- `build` picks the readers for a project's build back end.
- `cmake` reads CMake, with `cmake_syntax`, `cmake_conditions` and `cmake_text`.
- `evaluator` follows Python's syntax over the `values` that it can know. `setup_script` tells it
  what setuptools and PyTorch would answer, and `standard_library` what Python would.
- `meson` puts the same evaluator to work on what `meson_syntax` translates.
- `flags` finds the targets in a compiler's flags.
"""

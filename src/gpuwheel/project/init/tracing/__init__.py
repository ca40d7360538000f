"""Work out what a project's build files would do in one cell, without running them.

A reader follows the assignments, conditions and loops of a build file as far as their values are
known, and takes both ways where they are not. It starts no program, imports no module of the
project and writes no file.

- `trace` has the question, a `Scenario`, and the answer, a `Trace`. Start there.
- `build` picks the readers for a project's build back end.
- `cmake` follows CMake's commands, with the help of the other `cmake_*` modules. `cmake_effects` is
  the one that knows about GPUs.
- `evaluator` and `expressions` follow Python's syntax over the `values` that can be known.
  `setup_script` tells them what setuptools and PyTorch would answer, `standard_library` what Python
  would, and `python_modules` where the imported files are.
- `meson` puts the same evaluator to work on what `meson_syntax` translates.
- `flags` finds the targets in a compiler's flags.
"""

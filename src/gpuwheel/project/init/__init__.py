"""`gpuwheel init`: write a project's first matrix from its build files, without running them.

`tracing` works out what the build files would do in a given cell with given settings. The rest asks
it questions: does this option turn CUDA on, does that variable take the targets, does the build
refuse this toolkit?

- `run` is the whole command, and `survey` puts the questions in order. Start there.
- `layout` finds the package, and `sources` its C, C++ and CUDA files.
- `switches` finds what turns a back end on, and `routes` what takes the targets, in which of the
  `spellings`. `backend_choice`, `versions` and `targets` choose the cells.
- `libraries`, `requirements` and `downloads` say what the build needs. `names.toml` is their data.
- `cibuildwheel` carries that tool's settings over, and `render` writes the file.
- `remarks` collects what was guessed, and what is left to the user.
"""

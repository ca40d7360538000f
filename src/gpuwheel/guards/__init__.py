"""Find the code that the preprocessor would leave out of a cell, without compiling.

Three answers, not two
----------------------
A real preprocessor takes a macro that it has not seen for undefined. Here such a macro is unknown,
because the project's build or a header from outside the project may define it. A condition is
therefore true, false or undecided, written True, False and None. `UNKNOWN || 1` is still true, and
`_MSC_VER >= 1900` is true even if only a range of values is known for `_MSC_VER`. Whatever cannot
be followed is undecided, so a real compiler never contradicts an answer of true or false, unless
that answer is marked as resting on an assumption about the build.

Every pass at once
------------------
A *pass* is one run of a preprocessor: one cell, one language, and either host code or one target.
A matrix has hundreds, and reading the sources once for each would be too slow. So the sources are
walked once, for all passes together. Each pass is one bit, a set of passes is an int called a
*mask*, and a macro's *state* says which value it has in which passes. A condition is evaluated once
for each group of passes that agree on the macros that it reads.

The modules, from the bottom up
-------------------------------
- `files` lists a project. `lexing` and `sources` parse a file into a tree of branches, and `tree`
  resolves each #include.
- `macros`, `expansion`, `arithmetic` and `expressions` evaluate one condition in one pass.
- `passes` and `headers` say what compilers and outside headers define. What belongs to a GPU
  vendor comes from the back end's `macros` part.
- `defines` says what the project's build defines. It takes that from the `records` of builds,
  through `commands`, or else from the `build_files`.
- `states`, `conditions`, `journal` and `walk` follow the sources in all passes at once.
- `terms`, `results` and `regions` explain why a branch is on or off.
- `functions` tells what each function does in each pass, and `rules` makes the findings.
- `run` does all that for one project. `report.guard` is the entry point.
"""

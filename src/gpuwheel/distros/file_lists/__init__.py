"""Decide from which builds a recipe takes its file lists.

- `gathering` finds the builds that speak for a recipe. Start there.
- `fingerprints` tells whether a build was of the same files and settings.
- `reading` makes the install tree of one build, with the help of `cmake_files` for an archive.
- `reporting` says what no build has shown.
"""

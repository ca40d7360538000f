"""The user's project: what it declares, which files it has, and a first matrix for it.

- `pyproject` is the one reader of pyproject.toml. From it, `metadata` takes what a build needs, and
  `about` takes what a distro package says of the project.
- `listing` finds the project's files, through git or by `walking`. `contents` follows their links,
  and `snapshot` hashes them and makes the clean copy that is built, `reading` each in turn. `lfs`
  refuses Git LFS pointers, and `history` adds the git history.
- `file_index` remembers the files' hashes between runs, in one of the `tables`.
- `settings` says which of a cell's settings reach the bytes of its wheel.
- `init` works out how a project is built, and writes its first matrix.
"""

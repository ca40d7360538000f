"""Read what a project's sources say of it, without running any of them.

- `source` and `unpacking` get the archive that a recipe builds, and a copy of its files.
- `identity` says what the project is. Start there. It asks `release_version`, `upstream`,
  `project_license`, `bundled` and `copyrights`.
- `shape`, `modules`, `requirements` and `hipblaslt` say how it is built, and what that needs.
"""

"""What a project installs, as read from a real build, in a form that suits every distro.

- `model` has the `InstallTree` of one build. Start there.
- `unpacking` gets the files out of a wheel, an archive or a distro's packages, `classifying` gives
  each its role, and `globs` takes out of their names whatever the next build may change.
- `combining` sets what all back ends install apart from what each one adds, and lets the matrix's
  keys win. Templates see the result as `package.trees`.
- `storing` keeps trees in a file.

Nothing here knows of a recipe. `distros.file_lists` decides which trees a recipe gets.
"""

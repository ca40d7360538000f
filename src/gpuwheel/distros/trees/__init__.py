"""What a project installs, as read from a real build, in a form that suits every distro.

- `model` has the `InstallTree` of one build. Start there.
- `unpacking` gets the files out of a wheel, an archive or a distro's packages, `classifying` gives
  each its role, and `globs` takes out of their names whatever the next build may change. `reading`
  drives those three.
- `combining` sets what all back ends install apart from what each one adds, and lets the matrix's
  keys win. Templates see the result as `package.trees`.
- `gathering` finds the builds that speak for a recipe, with the help of `fingerprints` and
  `cmake_files`. `storing` keeps their trees beside the recipe, and `reporting` says what no build
  has shown.
"""

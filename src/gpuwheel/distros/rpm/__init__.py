"""RPM packages, as Fedora makes them.

- `templates/spec.jinja` is the spec. Start there. `spec` computes its parts, with `file_lists`,
  `dependencies`, `habits` and `conditions`. `findings` says what it cannot give.
- `rpmbuild` has the scripts of a build. On Debian they use `on_debian/`, and either Fedora's macros
  (`real_files`) or the imitations in `stand_ins/`.
"""

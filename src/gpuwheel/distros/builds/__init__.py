"""Build a recipe's packages in a container, for `gpuwheel recipe --build`.

- `building` has the steps. Start there.
- `systems` chooses the distro's image or Debian, and `images` installs the dependencies on it.
- `container` runs the distro's tool, with the objects that `ccache` keeps.
- `trial` installs the packages, and starts what they hold.
"""

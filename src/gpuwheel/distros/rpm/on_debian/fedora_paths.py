"""Make Debian's Python install into Fedora's directories, and import from them.

Debian's Python installs below /usr/local/lib/python3.N/dist-packages, where Fedora's macros do not
look. setup.sh has every Python in the container import this module when it starts.
"""

import site
import sysconfig

_SITE_PACKAGES = "python{py_version_short}/site-packages"
_SCHEMES = vars(sysconfig)["_INSTALL_SCHEMES"]

_SCHEMES["posix_prefix"]["purelib"] = "{base}/lib/" + _SITE_PACKAGES
_SCHEMES["posix_prefix"]["platlib"] = "{platbase}/lib64/" + _SITE_PACKAGES
_SCHEMES["posix_local"] = _SCHEMES["posix_prefix"]

for _library in ("lib64", "lib"):
    _directory = _SITE_PACKAGES.format(py_version_short=sysconfig.get_python_version())
    site.addsitedir(f"/usr/{_library}/{_directory}")

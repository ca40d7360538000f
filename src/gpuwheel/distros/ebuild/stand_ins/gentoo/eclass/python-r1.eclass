# A stand-in for Gentoo's python-r1.eclass. It leaves PYTHON_SINGLE_USEDEP unset, as that does.

inherit python-utils-r1

_python_declare python_targets_
PYTHON_REQUIRED_USE="|| ( ${IUSE} )"
PYTHON_USEDEP=${_PYTHON_ALL_USEDEP}

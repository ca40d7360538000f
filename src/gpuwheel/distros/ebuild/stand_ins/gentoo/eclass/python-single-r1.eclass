# A stand-in for Gentoo's python-single-r1.eclass.

inherit python-utils-r1

_python_declare python_single_target_
PYTHON_REQUIRED_USE="^^ ( ${IUSE} )"
PYTHON_SINGLE_USEDEP=${_PYTHON_ALL_USEDEP}
# Outside python_gen_cond_dep, this must make an atom that Portage refuses.
PYTHON_USEDEP=%only-within-python_gen_cond_dep%

python-single-r1_pkg_setup() {
	python_setup
}

EXPORT_FUNCTIONS pkg_setup

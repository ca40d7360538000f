# A stand-in for Gentoo's python-any-r1.eclass, for an ebuild that needs Python only to build.

inherit python-utils-r1

# Print a choice of Pythons, each with the dependencies in the argument.
python_gen_any_dep() {
	local python
	echo "|| ("
	for python in "${_PYTHONS[@]}"; do
		echo "( dev-lang/python ${1//'${PYTHON_USEDEP}'/python_targets_${python}(-)} )"
	done
	echo ")"
}

python_has_version() {
	has_version -b "$1"
}

python-any-r1_pkg_setup() {
	[[ -n ${PYTHON_COMPAT_OVERRIDE} ]] || die "none of the Pythons in PYTHON_COMPAT is installed"
	export EPYTHON=${PYTHON_COMPAT_OVERRIDE/_/.}
}

EXPORT_FUNCTIONS pkg_setup

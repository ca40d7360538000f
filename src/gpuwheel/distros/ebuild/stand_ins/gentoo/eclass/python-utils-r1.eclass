# A stand-in for what Gentoo's python-r1.eclass and python-single-r1.eclass share.

[[ ${PYTHON_COMPAT@a} == *a* ]] || die "PYTHON_COMPAT is not an array"
_PYTHONS=()
for _PYTHON in "${PYTHON_COMPAT[@]}"; do
	case ${_PYTHON} in
		python3_1[2-5]) _PYTHONS+=( "${_PYTHON}" ) ;;
		python3_[1-9] | python3_1[01]) ;; # Gentoo has dropped these.
		*) die "PYTHON_COMPAT names ${_PYTHON}, which Gentoo does not have" ;;
	esac
done
[[ ${#_PYTHONS[@]} -gt 0 ]] || die "PYTHON_COMPAT names no Python that Gentoo still has"

# Set IUSE, PYTHON_DEPS and _PYTHON_ALL_USEDEP, for flags that start with the argument.
_python_declare() {
	_PYTHON_FLAG=$1
	IUSE=${_PYTHONS[*]/#/$1}
	PYTHON_DEPS=$(python_gen_cond_dep dev-lang/python)
	printf -v _PYTHON_ALL_USEDEP "$1%s(-)?," "${_PYTHONS[@]}"
	_PYTHON_ALL_USEDEP=${_PYTHON_ALL_USEDEP%,}
}

# Print dependencies under the flag of each Python, or of those that further arguments name.
python_gen_cond_dep() {
	local dependencies=$1 python filled
	shift
	for python in "${_PYTHONS[@]}"; do
		if [[ $# -eq 0 ]] || has "3.${python#python3_}" "$@"; then
			filled=${dependencies//'${PYTHON_USEDEP}'/python_targets_${python}(-)}
			filled=${filled//'${PYTHON_SINGLE_USEDEP}'/python_single_target_${python}(-)}
			echo "${_PYTHON_FLAG}${python}? ( ${filled} )"
		fi
	done
}

# Choose the Python that the USE flags name. The stand-ins build for only one.
python_setup() {
	local python
	for python in "${_PYTHONS[@]}"; do
		if use "${_PYTHON_FLAG}${python}"; then
			export EPYTHON=${python/_/.}
			return
		fi
	done
	die "the USE flags choose none of the Pythons in PYTHON_COMPAT"
}

python_get_sitedir() {
	echo "${EPREFIX}/usr/lib/${EPYTHON}/site-packages"
}

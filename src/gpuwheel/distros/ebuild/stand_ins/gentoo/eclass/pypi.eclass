# A stand-in for Gentoo's pypi.eclass. It gives the same file names, on a host that does not exist.

PYPI_PN=${PYPI_PN:-${PN}}

# Print the URL of an sdist. The arguments are [--no-normalize] NAME VERSION SUFFIX.
pypi_sdist_url() {
	local name=$2
	if [[ $1 == --no-normalize ]]; then
		shift
	else
		name=${1//[.-]/_}
		name=${name,,}
	fi
	echo "https://sdists.invalid/$1/${name}-$2$3"
}

_PYPI_VERSION=${PV}
for _PYPI_RULE in _alpha=a _beta=b _pre=.dev _rc=rc _p=.post; do
	_PYPI_VERSION=${_PYPI_VERSION/${_PYPI_RULE%=*}/${_PYPI_RULE#*=}}
done
SRC_URI=$(pypi_sdist_url ${PYPI_NO_NORMALIZE:+--no-normalize} "${PYPI_PN}" "${_PYPI_VERSION}" .tar.gz)
S=${WORKDIR}/${SRC_URI##*/}
S=${S%.tar.gz}

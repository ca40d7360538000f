# A stand-in for Gentoo's distutils-r1.eclass. It hands a build back end the same settings in the
# same form, and refuses the same back ends and files.

inherit multiprocessing
if [[ -n ${DISTUTILS_SINGLE_IMPL} ]]; then
	inherit python-single-r1
else
	inherit python-r1
fi

case ${DISTUTILS_USE_PEP517} in
	flit | flit-core) _DISTUTILS_BACKEND=flit_core.buildapi ;;
	flit-scm) _DISTUTILS_BACKEND=flit_scm:buildapi ;;
	hatchling) _DISTUTILS_BACKEND=hatchling.build ;;
	jupyter-packaging) _DISTUTILS_BACKEND=jupyter_packaging.build_api ;;
	maturin) _DISTUTILS_BACKEND=maturin ;;
	meson-python) _DISTUTILS_BACKEND=mesonpy ;;
	pbr) _DISTUTILS_BACKEND=pbr.build ;;
	pdm-backend) _DISTUTILS_BACKEND=pdm.backend ;;
	poetry | poetry-core) _DISTUTILS_BACKEND=poetry.core.masonry.api ;;
	scikit-build-core) _DISTUTILS_BACKEND=scikit_build_core.build ;;
	setuptools) _DISTUTILS_BACKEND=setuptools.build_meta ;;
	sip) _DISTUTILS_BACKEND=sipbuild.api ;;
	uv-build) _DISTUTILS_BACKEND=uv_build ;;
	standalone) _DISTUTILS_BACKEND= ;;
	*) die "DISTUTILS_USE_PEP517 cannot be '${DISTUTILS_USE_PEP517}'" ;;
esac

DISTUTILS_DEPS=$(python_gen_cond_dep 'dev-python/gpep517[${PYTHON_USEDEP}]')
[[ -z ${DISTUTILS_EXT} ]] || IUSE=debug
if [[ -z ${DISTUTILS_OPTIONAL} ]]; then
	RDEPEND=${PYTHON_DEPS}
	BDEPEND="${PYTHON_DEPS} ${DISTUTILS_DEPS}"
	REQUIRED_USE=${PYTHON_REQUIRED_USE}
fi

# Run the ebuild's python_PHASE, or else ours, with BUILD_DIR set for the chosen Python.
_distutils_run() {
	if [[ -z ${DISTUTILS_SINGLE_IMPL} ]]; then
		python_setup
	fi
	[[ -n ${EPYTHON} ]] || die "python-single-r1_pkg_setup has not run"
	local BUILD_DIR=${BUILD_DIR:-${S}}_${EPYTHON}
	pushd . > /dev/null || die
	if declare -F "python_$1" > /dev/null; then
		"python_$1"
	elif declare -F "distutils-r1_python_$1" > /dev/null; then
		"distutils-r1_python_$1"
	fi
	popd > /dev/null || die
}

# Print the build back end to call, which must be exactly the one that the ebuild names.
_distutils_backend() {
	local stated
	if [[ -f pyproject.toml ]]; then
		stated=$("${EPYTHON}" -m gpep517 get-backend)
	fi
	if [[ -z ${stated} ]]; then
		[[ ${DISTUTILS_USE_PEP517} == setuptools && -f setup.py ]] ||
			die "pyproject.toml names no build-backend"
		echo setuptools.build_meta:__legacy__
	elif [[ ${DISTUTILS_USE_PEP517} == standalone ]]; then
		echo "${stated}"
	elif [[ ${stated%:__legacy__} == "${_DISTUTILS_BACKEND}" ]]; then
		echo "${_DISTUTILS_BACKEND}"
	else
		die "DISTUTILS_USE_PEP517 means ${_DISTUTILS_BACKEND}, and pyproject.toml has ${stated}"
	fi
}

# Print the config settings as JSON.
_distutils_config_settings() {
	if [[ ${DISTUTILS_USE_PEP517} != standalone && -n ${DISTUTILS_CONFIG_SETTINGS_JSON} ]]; then
		die "DISTUTILS_CONFIG_SETTINGS_JSON is only for a standalone back end"
	fi
	local settings='{}'
	case ${DISTUTILS_USE_PEP517} in
		scikit-build-core)
			# The back end splits this at every semicolon, also at one within an argument.
			settings='{"cmake.args": ";".join(words), "cmake.build-type": "RelWithDebInfo",
				"build.verbose": True, "install.strip": False}'
			;;
		setuptools) settings='{"--build-option": words} if words else {}' ;;
		maturin) settings='{"build-args": [*words, "--auditwheel=skip"]}' ;;
		meson-python) settings='{"setup-args": words}' ;;
		*)
			[[ ${#DISTUTILS_ARGS[@]} -eq 0 ]] ||
				die "${DISTUTILS_USE_PEP517} takes no DISTUTILS_ARGS"
			;;
	esac
	if [[ -n ${DISTUTILS_CONFIG_SETTINGS_JSON} ]]; then
		echo "${DISTUTILS_CONFIG_SETTINGS_JSON}"
	else
		"${EPYTHON}" -c "import json, sys; words = sys.argv[1:]; print(json.dumps(${settings}))" \
			"${DISTUTILS_ARGS[@]}" || die
	fi
}

distutils-r1_python_compile() {
	local backend settings wheel
	backend=$(_distutils_backend) || die
	settings=$(_distutils_config_settings) || die
	mkdir -p "${BUILD_DIR}"/wheel || die
	wheel=$(
		"${EPYTHON}" -m gpep517 build-wheel --backend "${backend}" --config-json "${settings}" \
			--wheel-dir "${BUILD_DIR}"/wheel --output-fd 3 3>&1 >&2
	) || die "the wheel was not built"
	"${EPYTHON}" -m gpep517 install-wheel --destdir "${BUILD_DIR}"/install \
		--interpreter "${EPREFIX}/usr/bin/${EPYTHON}" --prefix "${EPREFIX}"/usr \
		"${BUILD_DIR}/wheel/${wheel}" || die "the wheel was not installed"
}

distutils-r1_python_install() {
	local site=${BUILD_DIR}/install$(python_get_sitedir) path
	for path in "${site}"/*; do
		if [[ -d ${path} ]]; then
			has "${path##*/}" examples test tests || continue
		else
			has "${path##*.}" egg-info jar pth py pyi so && continue
		fi
		die "${path##*/} does not belong at the top of site-packages"
	done
	cp -a "${BUILD_DIR}"/install/. "${D}" || die
}

distutils-r1_src_prepare() {
	[[ -n ${DISTUTILS_OPTIONAL} ]] || default
}

distutils-r1_src_configure() {
	_distutils_run configure
}

distutils-r1_src_compile() {
	_distutils_run compile
}

distutils-r1_src_test() {
	python_setup
	local -x PYTHONPATH=${BUILD_DIR:-${S}}_${EPYTHON}/install$(python_get_sitedir)
	_distutils_run test
}

distutils-r1_src_install() {
	_distutils_run install
	einstalldocs
}

if [[ -z ${DISTUTILS_OPTIONAL} ]]; then
	EXPORT_FUNCTIONS src_prepare src_configure src_compile src_test src_install
fi

# A stand-in for Gentoo's cmake.eclass. It chooses the same generator, build type and directories.

inherit multiprocessing

BDEPEND="app-alternatives/ninja dev-build/cmake"

cmake_src_prepare() {
	default_src_prepare
	[[ -f CMakeLists.txt ]] || die "there is no CMakeLists.txt in ${PWD}"
	BUILD_DIR=${BUILD_DIR:-${S}_build}
	_CMAKE_IS_PREPARED=1
}

cmake_src_configure() {
	[[ -n ${_CMAKE_IS_PREPARED} ]] || die "cmake_src_prepare has not run"
	if [[ -n ${mycmakeargs} && ${mycmakeargs@a} != *a* ]]; then
		die "mycmakeargs is not an array"
	fi
	local defaults=(
		-DBUILD_SHARED_LIBS=ON
		-DCMAKE_{C,CXX}_FLAGS_RELWITHDEBINFO=
		-DCMAKE_INSTALL_DOCDIR="${EPREFIX}/usr/share/doc/${PF}"
		-DCMAKE_INSTALL_LIBDIR="$(get_libdir)"
		-DCMAKE_INSTALL_PREFIX="${EPREFIX}/usr"
	)
	cmake -S "${S}" -B "${BUILD_DIR}" -G Ninja "${defaults[@]}" "${mycmakeargs[@]}" \
		-DCMAKE_BUILD_TYPE=RelWithDebInfo || die "cmake failed"
}

cmake_build() {
	ninja -C "${BUILD_DIR}" -v -j "$(get_makeopts_jobs)" "$@" || die
}

cmake_src_compile() {
	cmake_build
}

cmake_src_test() {
	[[ -f ${BUILD_DIR}/CTestTestfile.cmake ]] || return 0
	ctest --test-dir "${BUILD_DIR}" --output-on-failure || die
}

cmake_src_install() {
	DESTDIR=${D} cmake_build install
	einstalldocs
}

EXPORT_FUNCTIONS src_prepare src_configure src_compile src_test src_install

# Copyright 1999-2026 Gentoo Authors
# Distributed under the terms of the GNU General Public License v2

EAPI=8

DISTUTILS_OPTIONAL=1
DISTUTILS_USE_PEP517=scikit-build-core
PYTHON_COMPAT=( python3_{12..14} )
ROCM_VERSION=7.2

inherit cmake cuda distutils-r1 rocm

DESCRIPTION="Exact int8 matrix products and Lt GEMM, with a fallback on every device"
HOMEPAGE="https://wiki.gentoo.org/wiki/No_homepage"
SRC_URI="${P}.tar.xz"

LICENSE="Apache-2.0"
SLOT="0/0"
KEYWORDS="~amd64"
IUSE="cuda hipblaslt +python rocm test"
REQUIRED_USE="
	?? ( cuda rocm )
	hipblaslt? ( rocm )
	python? ( ${PYTHON_REQUIRED_USE} )
	rocm? ( ${ROCM_REQUIRED_USE} )
	test? ( python )
"
RESTRICT="fetch !test? ( test )"

RDEPEND="
	python? (
		${PYTHON_DEPS}
		>=dev-python/numpy-1.24[${PYTHON_USEDEP}]
	)
	cuda? ( dev-util/nvidia-cuda-toolkit:= )
	rocm? (
		>=dev-util/hip-${ROCM_VERSION}:=
		>=sci-libs/hipBLAS-${ROCM_VERSION}:=
		>=sci-libs/rocBLAS-${ROCM_VERSION}:=[${ROCM_USEDEP}]
	)
	hipblaslt? ( >=sci-libs/hipBLASLt-${ROCM_VERSION}:= )
"
DEPEND="${RDEPEND}"
BDEPEND="
	python? (
		${DISTUTILS_DEPS}
		${PYTHON_DEPS}
		>=dev-python/scikit-build-core-0.11[${PYTHON_USEDEP}]
	)
	rocm? ( >=dev-util/hipcc-${ROCM_VERSION} )
	test? (
		${RDEPEND}
		dev-python/pytest[${PYTHON_USEDEP}]
	)
"

pkg_nofetch() {
	einfo "Put ${A}, which 'gpuwheel recipe ebuild' writes, into your DISTDIR."
}

src_prepare() {
	cmake_src_prepare
	if use python; then
		distutils-r1_src_prepare
	fi
	if use cuda; then
		cuda_src_prepare
	fi
}

src_configure() {
	local mycmakeargs=(
		-DLTGEMM_WERROR=OFF
	)
	if use rocm; then
		rocm_add_sandbox
		rocm_use_clang
		export HIPFLAGS="${HIPFLAGS:-${CXXFLAGS}}"
		local gpu_list=$(get_amdgpu_flags)
		gpu_list=${gpu_list%;}
		export CMAKE_HIP_ARCHITECTURES="${gpu_list}"
		export GPU_TARGETS="${gpu_list}"
		mycmakeargs+=(
			-DCMAKE_HIP_ARCHITECTURES="${gpu_list}"
			-DGPU_TARGETS="${gpu_list}"
			-DLTGEMM_BACKEND=rocm
			-DLTGEMM_TARGETS="${gpu_list}"
		)
		# The eclass drops CMake's own flags for C and C++, but not for HIP.
		mycmakeargs+=( -DCMAKE_HIP_FLAGS_RELWITHDEBINFO= )
		if use hipblaslt; then
			mycmakeargs+=( -DLTGEMM_LT=on )
		else
			mycmakeargs+=( -DLTGEMM_LT=off )
		fi
	elif use cuda; then
		cuda_add_sandbox
		addpredict /dev/char/
		local cuda_archs="${CUDAARCHS:-75-real;80-real;86-real;89-real;90;100-real;120-real}"
		export CUDA_HOME="${CUDA_PATH:-${ESYSROOT}/opt/cuda}"
		export CUDAHOSTCXX="${CUDAHOSTCXX:-$(cuda_gccdir)/g++}"
		export CUDAARCHS="${cuda_archs}"
		mycmakeargs+=(
			-DLTGEMM_BACKEND=cuda
			-DLTGEMM_LT=on
			-DLTGEMM_TARGETS="${cuda_archs}"
		)
	else
		mycmakeargs+=(
			-DLTGEMM_BACKEND=cpu
			-DLTGEMM_LT=off
		)
	fi
	cmake_src_configure
	if use python; then
		distutils-r1_src_configure
	fi
}

src_compile() {
	cmake_src_compile
	if use python; then
		local -x SKBUILD_WHEEL_CMAKE=false
		distutils-r1_src_compile
	fi
}

python_test() {
	local backend=cpu lt=off
	use rocm && backend=rocm
	use cuda && backend=cuda lt=on
	use hipblaslt && lt=on
	# With no GPU to test on, the build must still work on the CPU.
	local device=--cpu
	use rocm && [[ -c /dev/kfd ]] && device=
	use cuda && [[ -c /dev/nvidiactl ]] && device=
	"${EPYTHON}" -B "${FILESDIR}"/gpuwheel_smoke.py --backend "${backend}" --lt "${lt}" \
		${device} smoke || die "Tests failed with ${EPYTHON}"
}

src_test() {
	use rocm && rocm_add_sandbox -w
	use cuda && cuda_add_sandbox -w
	local -x LD_LIBRARY_PATH=$(find "${BUILD_DIR}" -name 'libltgemm.so.0' -printf '%h:')${LD_LIBRARY_PATH}
	distutils-r1_src_test
}

src_install() {
	cmake_src_install
	if use python; then
		distutils-r1_src_install
	fi
}

# Distributed under the terms of the GNU General Public License v2

EAPI=8

DISTUTILS_OPTIONAL=1
DISTUTILS_USE_PEP517=scikit-build-core
PYTHON_COMPAT=( python3_13 python3_14 )
ROCM_VERSION=6.4
inherit cmake cuda distutils-r1 rocm

DESCRIPTION="Halve every number of an array on a GPU or a CPU, in a library of its own, with"
HOMEPAGE="https://example.org/halve"
SRC_URI="${P}.tar.xz"

LICENSE="|| ( MIT BSD )"
SLOT="0/1"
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

DEPEND="
	rocm? (
		dev-util/hip:=
		sci-libs/hipBLAS:=
	)
	cuda? (
		dev-util/nvidia-cuda-toolkit:=
	)
	hipblaslt? ( sci-libs/hipBLASLt:= )
"
RDEPEND="
	${DEPEND}
	python? ( ${PYTHON_DEPS} )
	python? (
		dev-python/numpy[${PYTHON_USEDEP}]
		dev-python/pyyaml[${PYTHON_USEDEP}]
	)
"
BDEPEND="
	python? (
		${DISTUTILS_DEPS}
		${PYTHON_DEPS}
	)
	python? (
		dev-python/scikit-build-core[${PYTHON_USEDEP}]
	)
	test? (
		dev-python/pytest[${PYTHON_USEDEP}]
	)
"

PATCHES=(
	"${FILESDIR}"/title.patch
)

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
	local mycmakeargs=()
	if use rocm; then
		rocm_add_sandbox
		rocm_use_clang
		local gpu_list=$(get_amdgpu_flags)
		gpu_list=${gpu_list%;}
		export GPU_TARGETS="${gpu_list}"
		mycmakeargs+=(
			-DHALVE_BACKEND=rocm
			-DHALVE_TARGETS="${gpu_list}"
		)
		if use hipblaslt; then
			mycmakeargs+=(
				-DHALVE_LT=on
			)
		else
			mycmakeargs+=(
				-DHALVE_LT=off
			)
		fi
	elif use cuda; then
		cuda_add_sandbox
		local cuda_archs="${CUDAARCHS:-80-real;90-real}"
		export CUDA_HOME="${CUDA_PATH:-${ESYSROOT}/opt/cuda}"
		export CUDAHOSTCXX="${CUDAHOSTCXX:-$(cuda_gccdir)/g++}"
		export CUDAARCHS="${cuda_archs}"
		mycmakeargs+=(
			-DHALVE_BACKEND=cuda
			-DHALVE_LT=on
			-DHALVE_TARGETS="${cuda_archs}"
		)
	else
		mycmakeargs+=(
			-DHALVE_BACKEND=cpu
			-DHALVE_LT=off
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
	"${EPYTHON}" -B "${FILESDIR}"/gpuwheel_smoke.py --backend "${backend}" --lt "${lt}" \
		smoke/check_halve.py || die "Tests failed with ${EPYTHON}"
}

src_test() {
	use rocm && check_amdgpu
	use cuda && cuda_add_sandbox -w
	local -x LD_LIBRARY_PATH=$(find "${BUILD_DIR}" -name 'libhalve.so.1' -printf '%h:')${LD_LIBRARY_PATH}
	distutils-r1_src_test
}

src_install() {
	cmake_src_install
	if use python; then
		distutils-r1_src_install
	fi

	# A stripped code object does not load.
	local file
	while IFS= read -r -d '' file; do
		dostrip -x "${file#"${ED}"}"
	done < <(find "${ED}" -type f \( -name '*.hsaco' -o -name '*.co' \) -print0)
}

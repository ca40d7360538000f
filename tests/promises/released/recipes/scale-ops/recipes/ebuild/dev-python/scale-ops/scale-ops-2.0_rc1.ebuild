# Distributed under the terms of the GNU General Public License v2

EAPI=8

DISTUTILS_EXT=1
DISTUTILS_USE_PEP517=setuptools
PYTHON_COMPAT=( python3_12 python3_13 python3_14 )
ROCM_VERSION=6.4
inherit distutils-r1 rocm

DESCRIPTION="Scale tensors"
HOMEPAGE="https://example.org/scale-ops"
SRC_URI="https://example.org/scale_ops-2.0rc1.tar.gz -> ${P}.tar.gz"
S="${WORKDIR}/scale_ops-2.0rc1"

LICENSE="Apache-2.0"
SLOT="0"
KEYWORDS="~amd64"
IUSE="+rocm"
REQUIRED_USE="
	rocm
	rocm? ( ${ROCM_REQUIRED_USE} )
"

DEPEND="
	rocm? (
		dev-util/hip:=
		sci-libs/hipBLAS:=
		sci-libs/hipBLASLt:=
	)
"
RDEPEND="
	${DEPEND}
	sci-ml/pytorch
"
BDEPEND="
	dev-python/setuptools[${PYTHON_USEDEP}]
	sci-ml/pytorch
"

src_prepare() {
	distutils-r1_src_prepare
}

src_configure() {
	if use rocm; then
		rocm_add_sandbox
		rocm_use_clang
		local gpu_list=$(get_amdgpu_flags)
		gpu_list=${gpu_list%;}
		export GPU_TARGETS="${gpu_list}"
		export PYTORCH_ROCM_ARCH="${gpu_list}"
		export SCALE_GPU=rocm
	fi
	distutils-r1_src_configure
}

src_compile() {
	distutils-r1_src_compile
}

src_test() {
	use rocm && check_amdgpu
	default
}

src_install() {
	distutils-r1_src_install

	# A stripped code object does not load.
	local file
	while IFS= read -r -d '' file; do
		dostrip -x "${file#"${ED}"}"
	done < <(find "${ED}" -type f \( -name '*.hsaco' -o -name '*.co' \) -print0)
}

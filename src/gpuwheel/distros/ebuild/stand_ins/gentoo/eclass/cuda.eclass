# A stand-in for Gentoo's cuda.eclass. Like that, it replaces the src_prepare of an earlier eclass.

cuda_gccdir() {
	cuda-config -s > /dev/null || die "the CUDA toolkit's cuda-config is missing"
	echo "${EPREFIX}/usr/bin"
}

cuda_add_sandbox() {
	addpredict /dev/nvidiactl
}

cuda_src_prepare() {
	export NVCCFLAGS="-O2 --compiler-bindir $(cuda_gccdir)"
}

EXPORT_FUNCTIONS src_prepare

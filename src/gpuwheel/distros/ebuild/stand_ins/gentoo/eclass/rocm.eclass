# A stand-in for Gentoo's rocm.eclass. It offers the same targets for each ROCM_VERSION, and Portage
# drops any other from AMDGPU_TARGETS without a word.

_ROCM_GPUS=( gfx{803,900,906,908,90a,1010,1011,1012,1030,1031,1100,1101,1102} )
case ${ROCM_VERSION} in
	5.*) ;;
	6.*) _ROCM_GPUS+=( gfx{940,941,942,1103,1150,1151,1200,1201} ) ;;
	7.*) _ROCM_GPUS+=( gfx{940,941,942,950,1103,1150,1151,1200,1201} ) ;;
	*) die "rocm.eclass does not know the ROCM_VERSION '${ROCM_VERSION}'" ;;
esac
_ROCM_FLAGS=( "${_ROCM_GPUS[@]/#/amdgpu_targets_}" )

IUSE="${_ROCM_FLAGS[*]/#/+}"
ROCM_REQUIRED_USE="|| ( ${_ROCM_FLAGS[*]} )"
printf -v ROCM_USEDEP '%s(-)?,' "${_ROCM_FLAGS[@]}"
ROCM_USEDEP=${ROCM_USEDEP%,}

get_amdgpu_flags() {
	printf '%s;' ${AMDGPU_TARGETS}
}

rocm_add_sandbox() {
	addpredict /dev/kfd
}

rocm_use_hipcc() {
	export CC=hipcc CXX=hipcc
}

rocm_use_clang() {
	local tools
	tools=$(hipconfig --hipclangpath) || die "hipconfig failed"
	export CC=${tools}/${CHOST}-clang CXX=${tools}/${CHOST}-clang++
}

check_amdgpu() {
	[[ -c /dev/kfd ]] || die "there is no AMD GPU"
}

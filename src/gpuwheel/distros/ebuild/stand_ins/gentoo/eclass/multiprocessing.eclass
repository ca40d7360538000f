# A stand-in for Gentoo's multiprocessing.eclass.

get_makeopts_jobs() {
	if [[ ${MAKEOPTS} =~ -j\ *([0-9]+) ]]; then
		echo "${BASH_REMATCH[1]}"
	else
		nproc
	fi
}

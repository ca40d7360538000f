# A stand-in for Gentoo's unpacker.eclass, for the archives that Portage itself cannot unpack.

unpacker_src_unpack() {
	local archive
	for archive in ${A}; do
		tar -xf "${DISTDIR}/${archive}" || die
	done
}

EXPORT_FUNCTIONS src_unpack

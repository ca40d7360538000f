<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE pkgmetadata SYSTEM "https://www.gentoo.org/dtd/metadata.dtd">
<pkgmetadata>
	<maintainer type="person">
		<email>packager@example.org</email>
		<name>A. Packager</name>
	</maintainer>
	<longdescription lang="en">
		It halves numbers, and does nothing else at all.
	</longdescription>
	<use>
		<flag name="hipblaslt">Use <pkg>sci-libs/hipBLASLt</pkg> on the GPUs that it has kernels for</flag>
		<flag name="rocm">Run on AMD GPUs, through HIP</flag>
	</use>
</pkgmetadata>

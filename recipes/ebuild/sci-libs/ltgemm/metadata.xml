<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE pkgmetadata SYSTEM "https://www.gentoo.org/dtd/metadata.dtd">
<pkgmetadata>
	<maintainer type="person">
		<email>unassigned@example.org</email>
		<name>Unassigned</name>
	</maintainer>
	<use>
		<flag name="hipblaslt">Use <pkg>sci-libs/hipBLASLt</pkg> on the GPUs that it has kernels for</flag>
		<flag name="rocm">Run on AMD GPUs, through HIP</flag>
	</use>
</pkgmetadata>

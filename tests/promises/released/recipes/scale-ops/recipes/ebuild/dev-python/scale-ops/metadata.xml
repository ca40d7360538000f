<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE pkgmetadata SYSTEM "https://www.gentoo.org/dtd/metadata.dtd">
<pkgmetadata>
	<maintainer type="person">
		<email>packager@example.org</email>
		<name>A. Packager</name>
	</maintainer>
	<longdescription lang="en">
		Scale tensors.
	</longdescription>
	<use>
		<flag name="rocm">Run on AMD GPUs, through HIP</flag>
	</use>
</pkgmetadata>

# Give a Debian image the few traits of a Gentoo system on which the real eclasses rely.
# Portage's wheel and gpep517's are in /work/wheels, since Debian packages neither.

python3 -m venv --system-site-packages --without-pip /opt/portage
/opt/portage/bin/python -m installer /work/wheels/portage-*.whl
python3 -m installer /work/wheels/gpep517-*.whl
ln -s /usr/bin/tar /usr/local/bin/gtar
ln -s /opt/portage/share /share

# The eclasses ask Python where packages go. Debian's answers /usr/local, and Gentoo's site-packages.
python=$(basename "$(readlink -f /usr/bin/python3)")
site=/usr/lib/$python/site-packages
sed -i "s/prefix_scheme = 'posix_local'/prefix_scheme = 'posix_prefix'/" \
	"$(python3 -c 'import sysconfig; print(sysconfig.__file__)')"
if [ "$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" != "$site" ]; then
	echo "error: this Debian's Python cannot be made to install into $site" >&2
	exit 1
fi
mkdir -p "$site"
echo "import site; site.addsitedir('$site')" > /usr/lib/python3/dist-packages/gentoo.pth

# A Python program in /usr/bin is a link to this, which starts the copy for one Python.
mkdir -p /usr/lib/python-exec
cat > /usr/lib/python-exec/python-exec2 <<EOF
#!/bin/sh
exec "/usr/lib/python-exec/$python/\${0##*/}" "\$@"
EOF
chmod +x /usr/lib/python-exec/python-exec2

echo /usr/lib64 > /etc/ld.so.conf.d/gentoo.conf

# cuda.eclass and rocm.eclass look for compilers under the name of Gentoo's CHOST.
chost=x86_64-pc-linux-gnu
gcc_directory=/usr/$chost/gcc-bin/$(gcc -dumpversion)
mkdir -p "$gcc_directory"
ln -s /usr/bin/gcc /usr/bin/g++ "$gcc_directory"
if command -v hipconfig > /dev/null; then
	clang_directory=$(hipconfig --hipclangpath)
	ln -sf clang "$clang_directory/$chost-clang"
	ln -sf clang++ "$clang_directory/$chost-clang++"
fi

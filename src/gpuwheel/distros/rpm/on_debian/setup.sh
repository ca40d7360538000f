# Lay out a Debian container as Fedora is laid out, with the macros in /work/macros.
# It changes the whole system, and so is only for a container that is thrown away.

# Debian's rpm does not look in redhat/. It reads these at the same point as Fedora's reads that.
cp -r /work/macros/. /usr/lib/rpm/
install -Dm 644 /usr/lib/rpm/redhat/macros /etc/rpm/macros.1-redhat
install -Dm 644 /work/on_debian/macros /etc/rpm/macros.2-on-debian
if [ -f /usr/lib/rpm/redhat/rpmrc ]; then
  cp /usr/lib/rpm/redhat/rpmrc /etc/rpmrc
fi

# Fedora's scripts take sh for bash.
ln -sf bash /usr/bin/sh

# CMake installs into lib/<triplet> wherever it finds this file, and otherwise into lib64.
rm -f /etc/debian_version
echo /usr/lib64 >/etc/ld.so.conf.d/lib64.conf

install -Dm 644 -t /usr/lib/python3/dist-packages /work/on_debian/fedora_paths.py
echo 'import fedora_paths' >/usr/lib/python3/dist-packages/fedora_paths.pth

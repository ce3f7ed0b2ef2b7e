#!/usr/bin/env bash
# Builds a tarball and, where dpkg-deb exists, a .deb. Then runs the demo from each, outside the checkout.
# usage: build.sh [--binary FILE] [--out DIR]      (by default it builds the binary, and writes to target/packages)
set -euo pipefail
umask 022
here=$(cd "$(dirname "$0")" && pwd)
root=$here/../..
target=${CARGO_TARGET_DIR:-$root/target}
binary='' out=$target/packages
while (($#)); do
    case $1 in
    --binary) binary=${2:?} ;;
    --out) out=${2:?} ;;
    *) sed -n '2,3s/^# //p' "$0" >&2 && exit 2 ;;
    esac
    shift 2
done
if [[ -z $binary ]]; then
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --target-dir "$target"
    binary=$target/release/drumlin
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"
install -s "$binary" "$work/drumlin"
version=$("$work/drumlin" --version | cut -d' ' -f2)

copy_documents() {
    mkdir -p "$1"
    cp -r "$root"/{README.md,CHANGELOG.md,LICENSE,docs} "$1"
    chmod -R u=rwX,go=rX "$1"
}

# The demo stays up once it has printed its psql command.
try_demo() {
    (cd "$work" && exec "$1" demo --rows 100000 --listen 127.0.0.1 --port 0) >"$work/demo.log" 2>&1 &
    local demo=$!
    while kill -0 "$demo" 2>/dev/null && ! grep -q 'psql postgresql://' "$work/demo.log"; do sleep 0.2; done
    if ! kill "$demo" || ! wait "$demo"; then
        cat "$work/demo.log" >&2
        exit 1
    fi
    rm "$work/demo.log"
}

name=drumlin-$version-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
copy_documents "$work/$name"
install "$work/drumlin" "$here/setup.sh" "$work/$name"
install -m 644 "$here/drumlin.service" "$work/$name"
tar -C "$work" --owner 0 --group 0 -czf "$out/$name.tar.gz" "$name"
mkdir "$work/from-tar"
tar -C "$work/from-tar" -xzf "$out/$name.tar.gz"
try_demo "$work/from-tar/$name/drumlin"
echo "$out/$name.tar.gz"

command -v dpkg-deb >/dev/null || exit 0
tree=$work/deb architecture=$(dpkg --print-architecture)
copy_documents "$tree/usr/share/doc/drumlin"
mv "$tree/usr/share/doc/drumlin"/{LICENSE,copyright}
install -D "$work/drumlin" "$tree/usr/bin/drumlin"
install -D -m 644 "$here/drumlin.service" "$tree/lib/systemd/system/drumlin.service"
install -D "$here/setup.sh" "$tree/DEBIAN/postinst"
install "$here"/{prerm,postrm} "$tree/DEBIAN"
glibc=$(grep -aoE 'GLIBC_2\.[0-9]+' "$work/drumlin" | sort -V | tail -1)
cat >"$tree/DEBIAN/control" <<END
Package: drumlin
Version: $version
Architecture: $architecture
Maintainer: The Drumlin developers
Section: database
Priority: optional
Installed-Size: $(du -sk "$tree" | cut -f1)
Depends: libc6 (>= ${glibc#GLIBC_}), libgcc-s1, passwd
Recommends: ca-certificates, postgresql-client
Description: analytics database that speaks PostgreSQL's protocol
 Drumlin keeps tables in MergeTree storage, and loads them from files and Iceberg.
END
deb=$out/drumlin_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip --build "$tree" "$deb" >/dev/null
dpkg-deb --extract "$deb" "$work/from-deb"
try_demo "$work/from-deb/usr/bin/drumlin"
echo "$deb"

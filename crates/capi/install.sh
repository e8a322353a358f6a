#!/bin/sh
# Builds libstridewise, and installs it with its headers and its pkg-config and CMake files.
# The installed tree can be moved. STRIDEWISE_PROFILE=dev installs a debug build.
set -eu

case ${1:--} in
    -*) echo "usage: $0 PREFIX" >&2; exit 2 ;;
esac
prefix=$1
here=$(cd "$(dirname "$0")" && pwd)
manifest=$here/Cargo.toml
profile=${STRIDEWISE_PROFILE:-release}

cargo build --locked --manifest-path "$manifest" -p stridewise-capi --profile "$profile"
target=$(cargo metadata --no-deps --format-version 1 --manifest-path "$manifest" |
    sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
version=$(cargo pkgid --manifest-path "$manifest" | sed 's/.*[@#]//')
if [ "$profile" = dev ]; then built=$target/debug; else built=$target/$profile; fi
if [ "$(uname)" = Darwin ]; then shared=dylib; else shared=so; fi

cmake=$prefix/lib/cmake/stridewise
mkdir -p "$prefix/include" "$prefix/lib/pkgconfig" "$cmake"
cp -R "$here/include/." "$prefix/include"
install -m 755 "$built/libstridewise.$shared" "$prefix/lib"
install -m 644 "$built/libstridewise.a" "$prefix/lib"
install -m 644 "$here/package/stridewiseConfig.cmake" "$cmake"
sed "s/@VERSION@/$version/" "$here/package/stridewiseConfigVersion.cmake.in" \
    >"$cmake/stridewiseConfigVersion.cmake"
sed "s/@VERSION@/$version/" "$here/package/stridewise.pc.in" >"$prefix/lib/pkgconfig/stridewise.pc"
echo "installed libstridewise $version in $prefix"

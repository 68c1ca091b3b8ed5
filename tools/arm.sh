#!/usr/bin/env bash
# Put an aarch64 Python with braze's dependencies in a folder, whose `python` runs it under qemu.
# It needs Debian's apt and qemu-user, and changes nothing outside the folder.
set -euo pipefail
qemu=$(command -v qemu-aarch64) || { echo "qemu-aarch64 is missing: apt-get install qemu-user" >&2; exit 1; }
mkdir -p "$1"/{apt/partial,archives/partial,root} && folder=$(realpath "$1") && clone=$(realpath "$(dirname "$0")/..")
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o "Dir::State::Lists=$folder/apt" -o Dir::State::Status=/dev/null -o "Dir::Cache=$folder")
"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends python3 libstdc++6
for package in "$folder"/archives/*.deb; do dpkg -x "$package" "$folder/root"; done

cat > "$folder/python" <<SCRIPT
#!/bin/sh
PYTHONPATH="$folder/site:$folder/source" exec $qemu -L "$folder/root" "$folder/root/usr/bin/python3" "\$@"
SCRIPT
chmod +x "$folder/python"
version=$("$folder/python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
needs=$(python3 -c "import tomllib; print(*tomllib.load(open('$clone/pyproject.toml', 'rb'))['project']['dependencies'])")
python3 -m pip install -q --upgrade --target "$folder/site" --python-version "$version" --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 $needs
mkdir -p "$folder/source/braze" && ln -sf "$clone"/frontend/* "$clone"/{ir,backends,runtime} "$folder/source/braze"

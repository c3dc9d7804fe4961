#!/bin/bash
# Makes a small image in the current folder, as the folder `root` and the archive `root.tar`. It has
# busybox, and the programs that are named, with their libraries. Of a path, only those.
set -euo pipefail

mkdir -p root/{bin,dev,etc,proc,sys,tmp,usr/bin,usr/local/bin,var/tmp}
touch root/etc/{passwd,group}
echo inside >root/etc/place
cp /bin/busybox root/bin/
for name in $(busybox --list); do
  [ "$name" = busybox ] || ln -s busybox "root/bin/$name"
done
for name; do
  program=$(command -v "$name")
  [[ $name = /* ]] || cp "$program" root/usr/bin/
  ldd "$program" | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory=root
done
tar --create --directory root --file root.tar .

# What podman needs where there is no systemd.
printf '%s\n' '[engine]' 'runtime = "runc"' 'cgroup_manager = "cgroupfs"' 'events_logger = "none"' \
  >containers.conf

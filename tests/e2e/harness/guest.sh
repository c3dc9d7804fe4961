#!/bin/bash
# Boots the kernel that is unpacked in $TEST_GUEST, with cgroup v2, and there runs ./run.sh as root.
# The guest has this machine's files read-only, the current folder at /mnt, and ./cluster on its
# path. Arguments go to qemu. The script's output and status are left in ./output and ./status.
set -euo pipefail

modules='virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci netfs fscache
  9pnet 9pnet_virtio 9p overlay failover net_failover virtio_net'
mkdir -p initrd/{bin,modules,root}
cp /bin/busybox initrd/bin/
number=10
for name in $modules; do
  find "$TEST_GUEST/lib/modules" -name "$name.ko" -exec cp {} "initrd/modules/$((++number)).ko" \;
done

cat >initrd/init <<'END'
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $options,ro,cache=loose host /root
cd /root
mount -t 9p -o $options shared mnt
mount -t proc proc proc
mount -t sysfs sys sys
mount -t cgroup2 cgroup sys/fs/cgroup
mount -t devtmpfs dev dev
mkdir dev/pts dev/shm
mount -t devpts pts dev/pts
ln -s /proc/self/fd dev/fd
for folder in dev/shm run var/tmp; do mount -t tmpfs tmp $folder; done
ip link set lo up
mkdir run/bin
cp mnt/cluster run/bin/
export PATH=/run/bin:/usr/sbin:/usr/bin TMPDIR=/var/tmp
exec /bin/busybox switch_root /root /bin/bash -c \
  'bash /mnt/run.sh >/mnt/output 2>/mnt/errors; echo $? >/mnt/status; busybox poweroff -f'
END
chmod +x initrd/init
(cd initrd && find . | busybox cpio -o -H newc) >initrd.cpio

export QEMU_MODULE_DIR=$TEST_GUEST/usr/lib/x86_64-linux-gnu/qemu
exec "$TEST_GUEST/usr/bin/qemu-system-x86_64" -accel tcg -cpu Nehalem -m 3072 -nodefaults \
  -L "$TEST_GUEST/usr/share/qemu" -L "$TEST_GUEST/usr/share/seabios" \
  -display none -serial stdio -no-reboot -kernel "$TEST_GUEST"/boot/vmlinuz-* -initrd initrd.cpio \
  -append 'console=ttyS0 quiet panic=-1 mitigations=off no_timer_check' \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
  -virtfs local,path=.,mount_tag=shared,security_model=none "$@"

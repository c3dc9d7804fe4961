#!/bin/sh
# Boots systemd on a throw-away copy of this machine's files: boot.sh FOLDER NAME BINARY CHECKOUT
#
# It must be the first process of new mount, process, cgroup, IPC and host-name namespaces.
set -eu
[ $$ = 1 ]
folder=$1 name=$2 binary=$3 checkout=$4

mount -t tmpfs layers "$folder"
cd "$folder"
mkdir -m 755 changes work root
mount -t overlay root -o lowerdir=/,upperdir=changes,workdir=work root
cd root
for empty in dev run root home tmp; do mount -t tmpfs -o mode=755 "$empty" "$empty"; done
chmod 700 root
chmod 1777 tmp
for device in null zero full random urandom tty; do
    touch "dev/$device"
    mount --bind "/dev/$device" "dev/$device"
done
mkdir dev/pts
mount -t devpts -o newinstance devpts dev/pts
ln -s pts/ptmx dev/ptmx
# The kernel's settings are shared with the real machine.
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sys sys
mount -t cgroup2 cgroup sys/fs/cgroup
install -D "$binary" root/bin/cluster
mkdir old root/checkout
cp -r "$checkout/deploy" "$checkout/docs" root/checkout
pivot_root . old
cd /
umount --lazy /old

# Nothing starts but the journal, logins and sshd.
rm -rf /etc/systemd/system/* /etc/systemd/user/* /lib/systemd/system/*.wants \
    /lib/systemd/user/*.wants /lib/systemd/*-generators /var/log/journal /var/lib/systemd/linger \
    /etc/ssh/ssh_host_* /etc/ssh/sshd_config.d/*
units=/etc/systemd/system
mkdir $units/multi-user.target.wants
for unit in systemd-journald.service dbus.service systemd-logind.service ssh.service; do
    ln -s "/lib/systemd/system/$unit" $units/multi-user.target.wants/
done
# Without polkit, only root may let a user linger.
for unit in systemd-tmpfiles-setup modprobe@ polkit; do ln -s /dev/null $units/$unit.service; done
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
echo "$name" >/etc/hostname
hostname "$name"
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id

exec env -i container=test setpriv --bounding-set -sys_time,-sys_module,-sys_rawio,-syslog \
    /lib/systemd/systemd --unit=multi-user.target

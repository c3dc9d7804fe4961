#!/bin/bash
# Runs in the guest. It prints what agents do with cgroups, delegated and not, a fact to a line.
# shellcheck disable=SC2016
set -euxo pipefail

mount -t tmpfs tmp /tmp
cp /mnt/root.tar /mnt/containers.conf /tmp/
mkdir -m 1777 /tmp/user /tmp/user/run
chown -R 65534 /tmp/user
chmod 700 /tmp/user/run
cd /tmp/user
export HOME=/tmp/user XDG_RUNTIME_DIR=/tmp/user/run CONTAINERS_CONF=/tmp/containers.conf
groups=/sys/fs/cgroup
echo +memory >$groups/cgroup.subtree_control

user=(setpriv --reuid=65534 --regid=65534 --clear-groups)
cluster() { "${user[@]}" cluster "$@"; }
await() { until "$@"; do sleep 0.2; done; }
children() { (cd "$groups/$1" && echo */ | sed 's/-[0-9-]*//g'); }
# The last job's first task, as jq shows it.
task() { cluster tasks last --json | jq -r "$1"; }
# A local cluster, in the cgroup $1 and behind any further words, which stays until it is killed.
start() {
  local group=$groups/$1 folder
  shift
  export CLUSTER_HOME=/tmp/user/${group##*/} CLUSTER_AGENT_SLOTS=1
  folder=$CLUSTER_HOME/hosts/cluster/local
  "$@" mkdir -p "$folder"
  "$@" touch "$folder/users"
  exec 9<"$folder/users"
  flock --shared 9
  bash -c 'echo 0 >"$0/cgroup.procs"; exec "$@"' "$group" "$@" cluster local-cluster >&2 &
  agent=$!
  await test -e "$folder/socket"
}
stop() { kill $agent && wait $agent; }

hostname cluster
mkdir -p $groups/{ours,roots,marked,crowded,session/terminal}
chown -R 65534 $groups/{ours,crowded,session}
setfattr --name user.delegate --value '"1"' $groups/marked
sleep infinity &
echo $! >$groups/crowded/cgroup.procs
for name in crowded session/terminal roots marked; do
  if [ "$(stat -c %u $groups/$name)" = 0 ]; then start $name; else start $name "${user[@]}"; fi
  echo "$name: $(children $name)"
  stop
done

start ours "${user[@]}"
places=$(cluster submit -c 'cat /proc/self/cgroup; : {}' 1 2 3 | sort -u)
echo "three tasks: ${places//[0-9]/}"

hog='dd if=/dev/zero of=/dev/null bs=48M count=1 status=none'
cluster submit --mem 32M --once -c "$hog; touch after" || true
echo "brief peak: $(task .detail), $(ls after 2>/dev/null || echo and no more of the line)"
cluster submit --mem 32M --max-mem 64M --once -c "$hog"
echo "with more: attempt $(task .attempts)"
cluster submit --once -c "$hog && head -c 30M /dev/zero >/dev/shm/left"
echo "after another's files: $(cluster submit --mem 24M --once -c "${hog/48/8} && echo fits")"
cluster submit --mem 32M --resident -c "read -r item; $hog; echo" <<<1 || true
echo "resident: $(task .detail)"

hold='hold() { dd if=/dev/zero bs=30M count=1 status=none | {
  read -rn1 -d ""; : >$1; until [ -e one ] && [ -e two ]; do sleep 0.2; done; sleep 2.5; }; }'
cluster submit --once -c "$hold; hold one & hold two; wait"
echo "peak of two: $(task '.peak_memory_bytes / 30 / 1048576 | floor')"

# A process of root's stands for one that a task started with sudo.
for ending in cancel worker; do
  rm -f place
  cluster submit --detach --once -c 'trap "" TERM; cat /proc/self/cgroup >place; sleep 999' >&2
  await test -s place
  place=$(cut -d: -f3 place)
  sleep infinity &
  echo $! >"$groups$place/cgroup.procs"
  if [ $ending = cancel ]; then cluster cancel last; else kill -9 "$(cut -d- -f2 <<<"$place")"; fi
  wait $! || echo "root's process after $ending: $?"
done
await test ! -e "$groups$place"
cluster cancel last

"${user[@]}" podman import /tmp/root.tar localhost/tools:1 >&2
within=(submit --image localhost/tools:1 --once)
cluster "${within[@]}" --mem 160M -c "busybox ${hog/48/200}" || true
echo "container: $(task .detail), $("${user[@]}" podman ps --all --quiet | wc -l) left"
echo "next container: $(cluster "${within[@]}" -c 'cat /etc/place')"
echo "next task: $(cluster submit --once -c 'echo runs')"

stop
echo "in the end: $(children ours)"

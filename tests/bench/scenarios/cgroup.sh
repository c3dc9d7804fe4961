#!/bin/bash
# Runs in the guest. Two local clusters take turns, of which one was delegated its cgroup. Each line
# that it prints has microseconds: without and with a cgroup, and then the same under --mem.
set -euo pipefail

read -r rounds tasks </mnt/size
groups=/sys/fs/cgroup
hostname cluster
cd /var/tmp
for _ in $(seq "$tasks"); do echo /bin/true; done >jobs.txt
echo +memory >$groups/cgroup.subtree_control
mkdir $groups/{without,with}
setfattr --name user.delegate --value '"1"' $groups/with

for name in without with; do
  export CLUSTER_HOME=$PWD/$name CLUSTER_AGENT_SLOTS=2
  folder=$CLUSTER_HOME/hosts/cluster/local
  mkdir -p "$folder"
  # It stays for as long as it has a user.
  exec {users}>"$folder/users"
  flock --shared $users
  (echo 0 >$groups/$name/cgroup.procs && exec cluster local-cluster >&2) &
  until [ -e "$folder/socket" ]; do sleep 0.2; done
  cluster submit jobs.txt
  cluster submit --once -c 'cat /proc/self/cgroup' >$name.place
done
[[ $(<without.place) = 0::/without && $(<with.place) = 0::/with/worker-* ]]

declare -A micros
order=(without with)
for _ in $(seq "$rounds"); do
  for limit in '' --mem=64M; do
    for name in "${order[@]}"; do
      began=${EPOCHREALTIME/./}
      CLUSTER_HOME=$PWD/$name cluster submit $limit jobs.txt
      micros[$name]=$((${EPOCHREALTIME/./} - began))
    done
    echo -n "${micros[without]} ${micros[with]} "
  done
  echo
  order=("${order[1]}" "${order[0]}")
  # A slow machine gets fewer rounds.
  ((SECONDS < 100)) || break
done

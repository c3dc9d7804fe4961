#!/bin/bash
# A Slurm cluster of two nodes in the current folder, until its standard input ends. It is the first
# process of namespaces that have only loopback, so all that it starts ends with it.
set -euo pipefail

ip link set lo up
# Without a second address, Slurm's resolver takes the host for one that has no IPv4.
ip address add 127.0.0.2/8 dev lo
hostname localhost
chmod 755 .
mkdir state n1 n2

export SLURM_CONF=$PWD/slurm.conf
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/%n
SlurmctldPidFile=$PWD/controller.pid
SlurmdPidFile=$PWD/%n.pid
SlurmctldLogFile=$PWD/controller.log
SlurmdLogFile=$PWD/%n.log
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
NodeName=n[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[17001-17002] CPUs=4 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=closed Nodes=ALL State=DOWN
END

{
  mungekey --create --keyfile munge.key
  munged --force --socket "$PWD/munge.socket" --key-file "$PWD/munge.key" \
    --pid-file "$PWD/munge.pid" --log-file "$PWD/munge.log" --seed-file "$PWD/munge.seed"
  slurmctld -c
  slurmd -N n1
  slurmd -N n2
} >start.log 2>&1 </dev/null

until [ "$(sinfo --noheader --partition main --states idle --format %D)" = 2 ]; do
  ((SECONDS < 120)) || { tail ./*.log >&2; exit 1; }
  sleep 0.1
done
echo ready
exec cat

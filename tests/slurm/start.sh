#!/usr/bin/env bash
# Runs a Slurm of one node on the loopback address until it is killed. All its files go into the
# given folder; set SLURM_CONF to FOLDER/slurm.conf to use it.
# It needs root, and Debian's packages slurmctld, slurmd, slurm-client and munge.
set -euo pipefail
folder=$(realpath "$1")
controller_port=$2 node_port=$3
mkdir -p "$folder/state" "$folder/spool"
export SLURM_CONF=$folder/slurm.conf
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/controller.pid
SlurmdPidFile=$folder/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1
KillWait=5
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=node Default=YES MaxTime=INFINITE State=UP
END
trap 'kill $(jobs -p); wait' EXIT
mungekey --create --force --keyfile "$folder/munge.key"
munged --foreground --force --key-file "$folder/munge.key" --socket "$folder/munge.socket" \
	--pid-file "$folder/munge.pid" --seed-file "$folder/munge.seed" &
until [ -S "$folder/munge.socket" ]; do sleep 0.1; done
slurmctld -D &
slurmd -D -N node &
wait

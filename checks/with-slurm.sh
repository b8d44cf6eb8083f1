#!/bin/bash
# Runs a command against a throwaway slurmctld, in a network namespace that has only loopback.
# Needs root, iproute2 and apt. Debian's packages are unpacked in a scratch folder, not installed.
set -eu
if [ -z "${INSIDE_SLURM_CHECK:-}" ]; then
  W=$(mktemp -d /tmp/slurm.XXXXXX)  # short, as it holds a socket
  trap 'rm -rf "$W"' EXIT
  chmod 755 "$W"
  (cd "$W" && apt-get -qq download libhwloc15 liblua5.1-0 libmunge2 munge slurm-wlm-basic-plugins \
    slurm-client slurmctld 2>apt.log && for deb in ./*.deb; do dpkg -x "$deb" root; done)
  INSIDE_SLURM_CHECK=1 unshare -n bash "$0" "$W" "$@"
  exit
fi
W=$1; shift
L=$W/root/usr/lib/$(uname -m)-linux-gnu; S=$W/run
export LD_LIBRARY_PATH=$L:$L/slurm-wlm PATH=$W/root/usr/bin:$W/root/usr/sbin:$PATH SLURM_CONF=$S/slurm.conf
rm -rf "$S"; mkdir -p "$S/state"
ip link set lo up; ip addr add 127.0.0.2/8 dev lo
NODES='n01 gpu:h100:8 h100,ib
n02 gpu:h100:8 h100,ib
n03 gpu:h100:8 h100,ib
n04 gpu:h100:8 h100,ib
n05 gpu:4 a100,a100-80gb
n06 gpu:4 a100,a100-80gb
n07 gpu:nvidia_h100_80gb_hbm3:8,shard:64
n08 gpu:a100:2,gpu:3g.20gb:2,gpu:1g.5gb:7
n09 gpu:v100:2,mps:200
n10'
{
cat <<CONF
ClusterName=check
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
PluginDir=$L/slurm-wlm
AuthInfo=socket=$S/munge.sock
StateSaveLocation=$S/state
SlurmctldPidFile=$S/slurmctld.pid
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
GresTypes=gpu,shard,mps
SlurmdTimeout=0
EnforcePartLimits=ALL
NodeName=DEFAULT Sockets=2 CoresPerSocket=32 ThreadsPerCore=1 RealMemory=1000000 State=IDLE
CONF
while read -r n g f; do echo "NodeName=$n NodeAddr=127.0.0.1 ${g:+Gres=$g} ${f:+Features=$f}"; done <<<"$NODES"
cat <<CONF
PartitionName=gpu Nodes=n[01-06] Default=YES MaxTime=2-00:00:00 State=UP
PartitionName=debug Nodes=n[01-02] MaxTime=30 MaxNodes=1 State=UP
PartitionName=mixed Nodes=n[07-09] MaxTime=04:00:00 State=UP
PartitionName=cpu Nodes=n10 MaxTime=INFINITE State=UP
PartitionName=closed Nodes=n07 MaxTime=12:00:00 State=DOWN
CONF
} >"$SLURM_CONF"
mungekey -c -k "$S/munge.key"
munged -F -f --socket="$S/munge.sock" --key-file="$S/munge.key" \
  --pid-file="$S/munged.pid" --seed-file="$S/munged.seed" >"$S/munged.log" 2>&1 & PIDS=$!
trap 'kill $PIDS 2>/dev/null; wait' EXIT
for _ in $(seq 50); do [ -S "$S/munge.sock" ] && break; sleep 0.1; done
slurmctld-wlm -D -c >"$S/slurmctld.log" 2>&1 & PIDS="$! $PIDS"
for _ in $(seq 100); do grep -q 'Running as primary' "$S/slurmctld.log" && break; sleep 0.1; done
# With no slurmd to report devices, GRES stays (null) until it is set by hand.
while read -r n g _; do [ -z "$g" ] || scontrol update NodeName="$n" Gres="$g"; done <<<"$NODES"
"$@"

#!/bin/bash
# Runs a command against a throwaway slurmctld and two slurmd, in a network namespace that has only loopback.
# Needs root, iproute2 and apt. Debian's packages are unpacked in a scratch folder, not installed.
# If mariadb-server is installed, it keeps accounts too, with slurmdbd.
set -eu
if [ -z "${INSIDE_SLURM_CHECK:-}" ]; then
  W=$(mktemp -d /tmp/slurm.XXXXXX)  # short, as it holds a socket
  trap 'rm -rf "$W"' EXIT
  chmod 755 "$W"
  (cd "$W" && apt-get -qq download libhwloc15 liblua5.1-0 libmunge2 munge slurm-wlm-basic-plugins \
    slurm-client slurmctld slurmd slurmdbd slurm-wlm-mysql-plugin 2>apt.log && for deb in ./*.deb; do dpkg -x "$deb" root; done)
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
AuthInfo=socket=$S/munge.sock,cred_expire=5
StateSaveLocation=$S/state
SlurmctldPidFile=$S/slurmctld.pid
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
GresTypes=gpu,shard,mps
SlurmdTimeout=0
EnforcePartLimits=ALL
SlurmdSpoolDir=$S/spool-%n
SlurmdPidFile=$S/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
ReturnToService=2
KillWait=5
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=DEFAULT Sockets=2 CoresPerSocket=32 ThreadsPerCore=1 RealMemory=1000000 State=IDLE
CONF
while read -r n g f; do echo "NodeName=$n NodeAddr=127.0.0.1 ${g:+Gres=$g} ${f:+Features=$f}"; done <<<"$NODES"
cat <<CONF
NodeName=r1 NodeAddr=127.0.0.1 Port=17001 Gres=gpu:a100:1 State=UNKNOWN
NodeName=r2 NodeAddr=127.0.0.1 Port=17002 Gres=gpu:a100:1 State=UNKNOWN
PartitionName=real Nodes=r[1-2] MaxTime=INFINITE State=UP
PartitionName=urgent Nodes=r[1-2] MaxTime=INFINITE PriorityTier=2 State=UP
PartitionName=capped Nodes=n[01-02] MaxCPUsPerNode=48 MaxNodes=1024 State=UP
PartitionName=gpu Nodes=n[01-06] Default=YES MaxTime=2-00:00:00 State=UP
PartitionName=debug Nodes=n[01-02] MaxTime=30 MaxNodes=1 State=UP
PartitionName=mixed Nodes=n[07-09] MaxTime=04:00:00 State=UP
PartitionName=cpu Nodes=n10 MaxTime=INFINITE State=UP
PartitionName=closed Nodes=n07 MaxTime=12:00:00 State=DOWN
CONF
} >"$SLURM_CONF"
echo 'NodeName=r[1-2] Name=gpu Type=a100 File=/dev/zero' >"$S/gres.conf"  # any device file passes for a GPU
mungekey -c -k "$S/munge.key"
munged -F -f --socket="$S/munge.sock" --key-file="$S/munge.key" \
  --pid-file="$S/munged.pid" --seed-file="$S/munged.seed" >"$S/munged.log" 2>&1 & PIDS=$!
trap 'kill $PIDS 2>/dev/null; wait' EXIT
for _ in $(seq 50); do [ -S "$S/munge.sock" ] && break; sleep 0.1; done
if command -v mariadbd >/dev/null; then
  mariadb-install-db --no-defaults --datadir="$S/db" --user=root >"$S/db.log" 2>&1
  mariadbd --no-defaults --datadir="$S/db" --user=root --socket="$S/db.sock" --bind-address=127.0.0.1 \
    --skip-grant-tables >>"$S/db.log" 2>&1 & PIDS="$! $PIDS"
  for _ in $(seq 200); do [ -S "$S/db.sock" ] && break; sleep 0.1; done
  printf '%s\n' DbdHost=localhost SlurmUser=root "PluginDir=$L/slurm-wlm" "AuthInfo=socket=$S/munge.sock" \
    "PidFile=$S/slurmdbd.pid" StorageType=accounting_storage/mysql StorageHost=127.0.0.1 >"$S/slurmdbd.conf"
  chmod 600 "$S/slurmdbd.conf"
  printf '%s\n' AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=127.0.0.1 \
    "AccountingStoragePass=$S/munge.sock" AccountingStorageTRES=gres/gpu MinJobAge=10 >>"$SLURM_CONF"
  slurmdbd -D >"$S/slurmdbd.log" 2>&1 & PIDS="$! $PIDS"
  for _ in $(seq 100); do sacctmgr -i add cluster check >/dev/null 2>&1 && break; sleep 0.2; done
  sacctmgr -i add account lab >/dev/null && sacctmgr -i add user root account=lab >/dev/null
  export SLURM_HAS_ACCOUNTING=1
fi
for d in slurmctld slurmd slurmstepd; do ln -s "$d-wlm" "$W/root/usr/sbin/$d"; done  # plugins go by these names
slurmctld -D -c >"$S/slurmctld.log" 2>&1 & PIDS="$! $PIDS"
for _ in $(seq 100); do grep -q 'Running as primary' "$S/slurmctld.log" && break; sleep 0.1; done
# With no slurmd to report devices, GRES stays (null) until it is set by hand.
while read -r n g _; do [ -z "$g" ] || scontrol update NodeName="$n" Gres="$g"; done <<<"$NODES"
# Only r1 and r2 run jobs. slurmd looks for slurmstepd where it would be installed, so it gets a /usr/sbin of its own.
for n in r1 r2; do
  mkdir "$S/spool-$n"
  unshare -m bash -c 'mount --bind "$0" /usr/sbin && exec /usr/sbin/slurmd -D -c -N "$1"' "$W/root/usr/sbin" "$n" \
    >"$S/slurmd-$n.log" 2>&1 & PIDS="$! $PIDS"
done
for _ in $(seq 100); do [ "$(sinfo -h -p real -t idle -o %D)" = 2 ] && break; sleep 0.1; done
scontrol update "NodeName=r[1-2]" Gres=gpu:a100:1
"$@"

#!/usr/bin/env bash
# Run a command against a private one-node Slurm that listens on loopback only, then stop it.
#
#   tests/with_slurm.sh .venv/bin/pytest -m slurm
#
# Needs Debian's slurmctld, slurmd and slurm-client. This Slurm checks no credentials, so any local user could
# run jobs as you while it is up: use it on a machine of your own or in CI.
set -euo pipefail

[ $# -gt 0 ] || { echo "usage: $0 COMMAND..." >&2; exit 2; }
export PATH="$PATH:/usr/sbin"
for program in slurmctld slurmd sbatch; do
    command -v "$program" >/dev/null ||
        { echo "$program is missing: apt-get install slurmctld slurmd slurm-client" >&2; exit 2; }
done

folder=$(mktemp -d)
export SLURM_CONF="$folder/slurm.conf" HETNB_PRIVATE_SLURM=1
daemons=()

eventually() {
    for _ in $(seq 600); do
        "$@" && return
        sleep 0.2
    done
    return 1
}
node_is_idle() { [ "$(sinfo --noheader --partition=main --format=%T 2>/dev/null)" = idle ]; }
is_up_or_dead() { ! kill -0 "${daemons[0]}" || ! kill -0 "${daemons[1]}" || node_is_idle; }
queue_is_empty() { [ -z "$(squeue --noheader 2>/dev/null)" ]; }

stop() {
    if [ ${#daemons[@]} -gt 0 ]; then
        scancel --me 2>/dev/null && eventually queue_is_empty || true
        kill "${daemons[@]}" 2>/dev/null || true
        wait "${daemons[@]}" || true
    fi
    rm -rf "$folder"
}
trap stop EXIT
trap 'exit 130' INT TERM

read -r controller_port node_port < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(s.getsockname()[1] for s in sockets))')
host=$(hostname -s)
mkdir "$folder/state" "$folder/spool"
cat >"$SLURM_CONF" <<CONF
ClusterName=hetnb
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/none
CredType=cred/none
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MessageTimeout=60
KillWait=10
ReturnToService=2
MaxArraySize=2
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000 State=UNKNOWN
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
CONF

# In sessions of their own, so that Ctrl-C leaves them up until the jobs are cancelled.
for daemon in slurmctld slurmd; do
    setsid "$daemon" -D -f "$SLURM_CONF" >"$folder/$daemon.log" 2>&1 &
    daemons+=($!)
done
if ! eventually is_up_or_dead || ! node_is_idle; then
    tail -n 20 "$folder"/*.log >&2
    echo "Slurm did not start." >&2
    exit 2
fi
"$@"

#!/usr/bin/env bash
# A one-node Slurm on loopback, for tests. It needs root and Debian's slurmctld, slurmd, slurm-client, munge
# and iproute2, but neither systemd nor cgroups. All that it writes stays in FOLDER.
#
#   tools/slurm.sh start FOLDER && export SLURM_CONF=FOLDER/slurm.conf
#   tools/slurm.sh stop FOLDER
set -euo pipefail

fail() { echo "slurm.sh: $*" >&2; exit 1; }

[[ $# = 2 && $1 =~ ^(start|stop)$ ]] || fail "usage: tools/slurm.sh start|stop FOLDER"
[[ $(id -u) = 0 ]] || fail "Slurm's daemons need root."
folder=$(realpath -m "$2")
[[ $folder =~ ^[A-Za-z0-9_./-]+$ ]] || fail "slurm.conf cannot hold the path $folder. Choose a plainer one."
export SLURM_CONF=$folder/slurm.conf PATH=$PATH:/usr/sbin
port=${SLURM_TEST_PORT:-16817}
daemons=(slurmd slurmctld munged)

# Waits up to $1 seconds for a command to succeed.
within() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.3
    done
}

# Prints the daemon's process id if it runs. A stale file may name another process by now.
pid_of() {
    local pid
    pid=$(cat "$folder/$1.pid" 2>/dev/null) && grep -qsF "$folder/" "/proc/$pid/cmdline" && echo "$pid"
}

gone() { ! pid_of "$1" >/dev/null; }
no_jobs() { [[ -z $(squeue --noheader 2>/dev/null) ]]; }
node_idle() { [[ $(sinfo --noheader --format=%t 2>/dev/null) = idle ]]; }

configure() {
    mkdir -p "$folder"/{state,spool}
    [[ -f $folder/munge.key ]] || mungekey --create --keyfile="$folder/munge.key"
    cat >"$SLURM_CONF" <<CONF
ClusterName=fdjax
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
# A requeued job waits for its credential to expire, which by default takes two minutes.
AuthInfo=socket=$folder/munge.socket,cred_expire=15
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=2
MessageTimeout=60
ReturnToService=2
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
# Two CPUs, whatever the machine has, so that the tests queue alike everywhere.
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=test Nodes=localhost Default=YES MaxTime=INFINITE State=UP
CONF
}

# Under NoInAddrAny, the daemons and srun listen on the address of the host's name. Where that is not
# loopback, they get a namespace in which the host is called localhost. Their jobs inherit it.
on_loopback() {
    local addresses
    addresses=$(getent ahostsv4 "$(uname -n)") || true
    if [[ -n $addresses ]] && ! grep -qv '^127\.' <<<"$addresses"; then
        "$@"
    else
        unshare --uts sh -c 'hostname localhost && exec "$@"' - "$@" ||
            fail "Cannot start $1 on loopback. Make $(uname -n) resolve to 127.0.0.1 in /etc/hosts."
    fi
}

start() {
    for program in "${daemons[@]}" sbatch ss; do
        command -v "$program" >/dev/null ||
            fail "$program is missing: apt-get install slurmctld slurmd slurm-client munge iproute2"
    done
    for daemon in "${daemons[@]}"; do
        gone "$daemon" || fail "$daemon already runs in $folder. Stop it first."
    done
    [[ -z $(ss -Hltn "sport = :$port or sport = :$((port + 1))") ]] ||
        fail "Port $port or the next is taken. Set SLURM_TEST_PORT to another."
    configure
    trap 'tail -n 20 "$folder"/*.log >&2 || true; stop' EXIT
    # --force allows a folder under /tmp.
    munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
        --pid-file="$folder/munged.pid" --log-file="$folder/munged.log" --seed-file="$folder/munged.seed"
    on_loopback slurmctld -c -f "$SLURM_CONF"
    on_loopback slurmd -c -N localhost -f "$SLURM_CONF"
    within 90 node_idle || fail "The node did not come up."
    if ss -Hltn "sport = :$port or sport = :$((port + 1))" | awk '{print $4}' | grep -v '^127\.'; then
        fail "Slurm listens beyond loopback."
    fi
    trap - EXIT
    echo "Slurm runs. To use it: export SLURM_CONF=$SLURM_CONF"
}

stop() {
    if ! gone slurmctld; then
        scancel --partition=test || true
        within 60 no_jobs || echo "slurm.sh: some jobs have not ended." >&2
    fi
    for daemon in "${daemons[@]}"; do
        if pid=$(pid_of "$daemon"); then
            kill "$pid"
            within 30 gone "$daemon" || kill -KILL "$pid"
        fi
    done
}

"$1"

# shellcheck shell=bash
# shellcheck disable=SC2154 # job sets hosts, per_node and time_limit.
# Starting ranks with the site's launcher.

load_modules() {
    ((${#MODULES[@]})) || return 0
    # A batch shell is no login shell, and may lack the function.
    # shellcheck source=/dev/null
    command -v module >/dev/null || source /etc/profile || true
    module load "${MODULES[@]}" || refuse "cannot load the modules ${MODULES[*]}. Correct MODULES in launch/site.sh."
}

find_launcher() {
    command -v -- "${LAUNCHER[0]}" >/dev/null ||
        refuse "the launcher '${LAUNCHER[0]}' is not in PATH. Correct MODULES or LAUNCHER in launch/site.sh."
    is_intel=false
    if [[ ${LAUNCHER[0]##*/} != srun && $("${LAUNCHER[@]}" --version 2>&1 </dev/null) == *'Intel(R) MPI'* ]]; then
        is_intel=true
    fi
}

# launch NODES COMMAND...: on the first NODES hosts, for at most time_limit seconds.
launch() {
    local name placement settings=() used=("${hosts[@]:0:$1}")
    local ranks=$((${#used[@]} * per_node))
    # A step that hangs on a sick node keeps its CPUs on the others.
    local -x SLURM_OVERLAP=1
    # A stopped rank must be named before the step's time is up.
    local -x SPMD_TIMEOUT=${SPMD_TIMEOUT:-$((time_limit < 360 ? time_limit / 3 : 120))}
    if [[ ${LAUNCHER[0]##*/} == srun ]]; then
        placement=(--nodes="${#used[@]}" --ntasks="$ranks" --ntasks-per-node="$per_node" --kill-on-bad-exit=1
            --nodelist="$(IFS=, && echo "${used[*]}")")
    elif $is_intel; then
        # It ignores the counts in -host, and under a scheduler -ppn too.
        local -x I_MPI_JOB_RESPECT_PROCESS_PLACEMENT=0
        placement=(-hosts "$(IFS=, && echo "${used[*]}")" -ppn "$per_node" -n "$ranks")
    elif [[ ${used[*]} == *:* ]]; then
        # -host ends an IPv6 address at its first colon, and Open MPI 4 can't abbreviate a list of them.
        local -x OMPI_MCA_regx=naive
        addresses=$(mktemp -t spmd-hosts.XXXXXX) || return
        # A step runs in a subshell, so this is the end of the step.
        trap 'rm -f -- "$addresses"' EXIT
        printf "%s slots=$per_node\n" "${used[@]}" >"$addresses"
        placement=(-hostfile "$addresses" -n "$ranks")
    else
        placement=(-host "$(IFS=, && echo "${used[*]/%/:$per_node}")" -n "$ranks")
    fi
    # The programs check this. Several names of this machine are one host on purpose.
    if (($(printf '%s\n' "${used[@]}" | grep -cxE -e 'localhost|127(\.[0-9]+){3}|::1' -e "$HOSTNAME") < 2)); then
        settings=("SPMD_RANKS_PER_HOST=$per_node")
    fi
    # Each launcher has its own flag to pass a variable on; env(1) works under all.
    for name in $(compgen -e SPMD_) ${LD_LIBRARY_PATH:+LD_LIBRARY_PATH}; do
        settings+=("$name=${!name}")
    done
    # env would take a program with = in its path for one more variable.
    # shellcheck disable=SC2016 # The rank's shell expands them.
    timeout --foreground --kill-after=10 "$time_limit" \
        "${LAUNCHER[@]}" "${placement[@]}" env "${settings[@]}" /bin/sh -c 'exec "$0" "$@"' "${@:2}" </dev/null
}

# Prints the host if no program starts on it. One failure shows nothing: launchers that start
# together race for their temporary folder.
ask_host() {
    local hosts=("$1") per_node=1 time_limit=30 start=$SECONDS pause
    for pause in 0 0.3 1; do
        ((SECONDS - start < time_limit)) || break
        sleep "$pause"
        (launch 1 true) &>>"$SPMD_RESULTS/roll-call.log" && return
    done
    echo "$1"
}

# Prints the hosts on which no program starts. If that is all of them, the launcher is to blame, and it prints none.
silent_hosts() {
    local host silent
    silent=$(for host in "${hosts[@]}"; do
        ask_host "$host" &
        while (($(jobs -rp | wc -l) >= 32)); do wait -n; done
    done; wait)
    (($(wc -w <<<"$silent") == ${#hosts[@]})) || echo "$silent"
}

# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # job sets the options, and reads what this finds.
# The hosts and the time that a job has.

# Sets job_id and hosts.
find_allocation() {
    local listing
    if [[ -n $hostfile ]]; then
        job_id=$(date -u +%Y%m%dT%H%M%SZ)-$$
        # Bash would drop the zero bytes of UTF-16 with a warning.
        listing=$(tr '\0' '?' <"$hostfile") || refuse "cannot read the hostfile $hostfile."
        [[ $listing != $'\xff\xfe'* && $listing != $'\xfe\xff'* ]] || refuse "$hostfile is UTF-16. Save it as UTF-8."
        listing=${listing#$'\xef\xbb\xbf'}
    elif [[ -n ${SLURM_JOB_ID-} ]]; then
        job_id=$SLURM_JOB_ID
        listing=$(scontrol show hostnames) || refuse "scontrol cannot list the job's nodes."
    elif [[ -n ${PBS_JOBID-} ]]; then
        job_id=$PBS_JOBID
        listing=$(cat -- "${PBS_NODEFILE-}") || refuse 'cannot read the file that PBS_NODEFILE names.'
    else
        refuse 'this is no Slurm or PBS job. Use launch/submit, or give --hostfile FILE.'
    fi
    read_hosts <<<"${listing//$'\r'/$'\n'}"
}

# Sets hosts from lines such as `name slots=4`, `name:4`, `fd00::1` and `[fd00::1]:4`.
read_hosts() {
    local line word rest host
    local -A seen=()
    hosts=()
    while read -r line; do
        read -r word rest <<<"${line%%#*}"
        [[ -n $word ]] || continue
        [[ $rest =~ ^((slots|max[-_]slots|count|cpu)\ *=\ *[0-9]+[[:space:]]*)*$ ]] ||
            refuse "cannot use '$rest' after the host $word. Put one host on each line, and a port or user in ~/.ssh/config."
        if [[ $word =~ ^\[([^]]+)\](:[0-9]+)?$ ]]; then
            host=${BASH_REMATCH[1]}
        elif [[ $word == *::* || $word == *:*:*:*:*:*:* ]]; then
            host=$word
        elif [[ $word =~ ^([^:]+)(:[0-9]+)?$ ]]; then
            host=${BASH_REMATCH[1]}
        else
            host=''
        fi
        [[ $host =~ ^([[:alnum:]_]|::)[[:alnum:]_.:@%-]*$ ]] ||
            refuse "'$word' is no host name or address. Put one host on each line."
        [[ -n ${seen[$host]-} ]] || hosts+=("$host")
        seen[$host]=1
    done
}

# The seconds until the job must end: what Slurm has left, or else TIME_LIMIT for each repeat.
time_for_job() {
    local left=''
    [[ -n $hostfile || -z ${SLURM_JOB_ID-} ]] || left=$(squeue --noheader --jobs "$job_id" --format %L 2>/dev/null) || true
    seconds_in "$left" && return
    left=$(seconds_in "$TIME_LIMIT") || refuse "write TIME_LIMIT as HH:MM:SS, not '$TIME_LIMIT'."
    [[ -z $hostfile ]] || left=$((left * repeat))
    echo $((left + burn_in))
}

# The most CPUs that Slurm can give of one of the hosts.
offered_cpus() {
    [[ -z $hostfile && -n ${SLURM_JOB_ID-} ]] || return 0
    sinfo --noheader --Node --nodes "$(IFS=, && echo "${hosts[*]}")" --format %c | sort -n | tail -n 1
}

# The CPUs of the first host that the job may use, if a scheduler limits them.
granted_cpus() {
    if [[ -z $hostfile && -n ${SLURM_JOB_ID-} ]]; then
        echo "${SLURM_JOB_CPUS_PER_NODE%%[(,]*}"
    elif [[ -z $hostfile ]]; then
        env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc
    fi
}

# shellcheck shell=bash
# What `submit` and `job` share: the site's details and the plan of each job.

checkout=$(dirname "$(dirname "$(readlink -f -- "$0")")")

refuse() {
    echo "${0##*/}: $*" >&2
    exit 2
}

is_count() {
    [[ $1 =~ ^[1-9][0-9]{0,5}$ ]]
}

# seconds_in TIME: for the forms that Slurm and PBS print, such as 5:00, 00:30:00 and 1-12:00:00.
seconds_in() {
    [[ $1 =~ ^(([0-9]+)-)?(([0-9]+):)?([0-9]+):([0-9]+)$ ]] || { [[ $1 =~ ^[0-9]+$ ]] && echo $((10#$1 * 60)); return; }
    local part=("${BASH_REMATCH[@]}")
    # After days, two parts are hours and minutes.
    [[ -z ${part[2]} || -n ${part[4]} ]] || part=('' '' "${part[2]}" '' "${part[5]}" "${part[6]}" 0)
    echo $((((10#0${part[2]} * 24 + 10#0${part[4]}) * 60 + 10#${part[5]}) * 60 + 10#${part[6]}))
}

check_site_file() {
    ! grep -q $'\r' "$1" || refuse "$1 has DOS line ends. Convert it, as with dos2unix."
    "$BASH" -O extglob -n "$1" || refuse "$1 is not valid bash. Correct the line named above."
}

check_site_file "$checkout/launch/site.sh"
# shellcheck source=launch/site.sh
source "$checkout/launch/site.sh"
if [[ -n ${SPMD_SITE-} ]]; then
    [[ -f $SPMD_SITE && -r $SPMD_SITE ]] || refuse "cannot read $SPMD_SITE. Correct SPMD_SITE, or unset it."
    SPMD_SITE=$(realpath -- "$SPMD_SITE")
    check_site_file "$SPMD_SITE"
    # shellcheck source=/dev/null
    source "$SPMD_SITE"
fi
is_count "$RANKS_PER_NODE" || refuse "RANKS_PER_NODE must be a positive number, not '$RANKS_PER_NODE'."

# shellcheck source=launch/jobs/options.sh
source "$checkout/launch/jobs/options.sh"

# choose_job NAME: sets per_node, fewest_nodes, and fixed_nodes if the job leaves no choice.
# shellcheck disable=SC2034 # The callers read them.
choose_job() {
    per_node=1 fewest_nodes=1 fixed_nodes=''
    case $1 in
    suite) fewest_nodes=2 fixed_nodes=2 ;;
    scaling) per_node=$RANKS_PER_NODE ;;
    acceptance)
        per_node=$RANKS_PER_NODE
        is_left_out linkscan || fewest_nodes=2
        ;;
    *) refuse "there is no job '$1'. Name suite, scaling or acceptance, or see --help." ;;
    esac
    check_options "$1"
}

# Each plan gets the number of nodes, and calls `step NAME NODES 'BRIEF ARGUMENTS' PROGRAM [ARG...]`.
# The brief arguments come last, and only with --brief.

plan_suite() {
    step pingpong 2 '10 4k' pingpong
    step testalign 2 '2 4k' testalign
    step putget 2 '--iters 10 --sizes 8,4k' putget
    step pipebcast 2 '--iters 10 --sizes 8,64k' pipebcast
    step testbarrier 2 '--iters 10' testbarrier
    step offload 2 '--rounds 5' offload --sweep -i 64,4096 -c 2,64
    step roofline 2 '--kernel sum --size 16k --reps 1 --cache warm' roofline
}

plan_scaling() {
    local nodes counts=()
    for ((nodes = per_node > 1 ? 1 : 2; nodes < $1; nodes *= 2)); do
        counts+=("$nodes")
    done
    for nodes in "${counts[@]}" "$1"; do
        step "pipebcast-$nodes-nodes" "$nodes" '--iters 10 --sizes 8,64k' pipebcast
        step "collectives-$nodes-nodes" "$nodes" '--iters 10 --sizes 8,64k' collectives
    done
}

# shellcheck disable=SC2154 # job sets pass and has_failed.
plan_acceptance() {
    local end port ports
    if ((pass == 1)); then
        # Two ranks on a node use every route, and the self-test takes 4,096.
        per_node=$((per_node > 1 ? 2 : 1)) step spmd-selftest $(($1 < 2048 ? $1 : 2048)) '--seconds 0' spmd-selftest
        per_node=1 step spmd-doctor "$1" '' spmd-doctor --json "$SPMD_RESULTS/spmd-doctor.json"
        end=$((SECONDS + burn_in)) has_failed=false
        # First, so that the steps below meet a warm machine. A failure ends it.
        while ((SECONDS < end)) && ! $has_failed; do
            run_roofline "$1" burn-in
            run_netload "$1" burn-in
        done
    fi
    run_roofline "$1"
    ports=$(advised port)
    [[ -n $ports && ${SPMD_TRANSPORT-} != mpi ]] || ports=default
    for port in $ports; do
        [[ $port != default ]] || port=''
        per_node=1 step linkscan "$1" '' linkscan --exit-zero ${port:+"--device=$port"}
    done
    run_netload "$1"
    run_collectives "$1"
}

# run_PROGRAM NODES [LABEL]: the steps that acceptance may have to repeat.

run_roofline() {
    local cores granted
    cores=$(advised cores) granted=$(granted_cpus)
    [[ -z $cores || -z $granted ]] || ((cores <= granted)) || cores=$granted
    # Open MPI counts only the slots that the scheduler was asked for.
    per_node=${cores:-$per_node} OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe \
        step "${2:+$2-}roofline" "$1" '--reps 1' roofline --kernel triad --size 16k --cache warm ${2:+--label "$2"}
}

run_netload() {
    step "${2:+$2-}netload" "$1" '--iters 2 --window 4 --sizes 8,16k --shuffles 1' netload --memory buffer ${2:+--label "$2"}
}

run_collectives() {
    step collectives "$1" '--iters 10 --sizes 8,64k' collectives
}

# list_steps JOB NODES: the name and the program of each step, with one round of any burn-in.
# shellcheck disable=SC2317 # The plan calls these.
list_steps() (
    step() { echo "$1 $4" && has_failed=true; }
    advised() { :; }
    granted_cpus() { :; }
    for ((pass = 1; pass <= repeat; pass++)); do
        "plan_$1" "$2"
    done
)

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

# choose_job NAME: sets per_node, and fixed_nodes if the job leaves no choice.
# shellcheck disable=SC2034 # The callers read them.
choose_job() {
    per_node=1 fixed_nodes=''
    case $1 in
    suite) fixed_nodes=2 ;;
    scaling) per_node=$RANKS_PER_NODE ;;
    acceptance) per_node=$RANKS_PER_NODE ;;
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

# shellcheck disable=SC2154 # job sets pass and failed.
plan_acceptance() {
    local roofs=(roofline --kernel triad --size 16k --cache warm) end failures
    local brief_loads='--iters 2 --window 4 --sizes 8,16k --shuffles 1'
    if ((pass == 1)); then
        per_node=1 step spmd-doctor "$1" '' spmd-doctor --json "$SPMD_RESULTS/spmd-doctor.json"
        end=$((SECONDS + burn_in)) failures=${#failed[@]}
        # First, so that the steps below meet a warm machine. A failure ends it.
        while ((SECONDS < end && ${#failed[@]} == failures)); do
            step burn-in-roofline "$1" '--reps 1' "${roofs[@]}" --label burn-in
            step burn-in-netload "$1" "$brief_loads" netload --label burn-in
        done
    fi
    step roofline "$1" '--reps 1' "${roofs[@]}"
    per_node=1 step linkscan "$1" '' linkscan "${link_limits[@]}"
    step netload "$1" "$brief_loads" netload
    step collectives "$1" '--iters 10 --sizes 8,64k' collectives
}

# shellcheck shell=bash
# shellcheck disable=SC2034 # The job scripts read what this sets.
# The options of a job, which `submit` checks and passes on to `job`.

brief=false repeat=1 burn_in=0 limits='' withs=() options=()

describe_options() {
    cat <<'END'
  --brief                few iterations, to try the set-up
  --with 'PROGRAM ARGS'  more arguments for a program's steps, in place of the brief ones
  --repeat N             run the steps N times, for `spmd-report compare`
  --limits FILE          for acceptance: the limits that the machine must meet
  --burn-in TIME         for acceptance: first load the machine for 90s, 30m, 2h ...
END
}

# take_option WORD [NEXT]: fails unless WORD is one of them. Sets taken to the words that it used.
take_option() {
    local value=${2-}
    local -A seconds=([s]=1 [m]=60 [h]=3600)
    taken=2
    case $1 in
    --brief) brief=true taken=1 ;;
    --with) withs+=("$value") ;;
    --repeat)
        is_count "$value" || refuse "--repeat takes a positive number, not '$value'."
        repeat=$value
        ;;
    --limits)
        [[ -f $value && -r $value ]] || refuse "cannot read the file of limits '$value'."
        value=$(realpath -- "$value") limits=$value
        ;;
    --burn-in)
        [[ $value =~ ^([1-9][0-9]{0,5})([smh])$ ]] || refuse "--burn-in takes a time such as 90s, 30m or 2h, not '$value'."
        burn_in=$((BASH_REMATCH[1] * ${seconds[${BASH_REMATCH[2]}]}))
        ;;
    *) return 1 ;;
    esac
    options+=("$1")
    ((taken == 1)) || options+=("$value")
}

# split_words TEXT: sets split. Quotes group words, and nothing is expanded.
split_words() {
    xargs true <<<"$1" 2>/dev/null || refuse "a quote is not closed in --with $1"
    mapfile -d '' split < <(xargs -r printf '%s\0' <<<"$1")
}

is_left_out() {
    [[ " ${LEAVE_OUT[*]} " == *" $1 "* ]]
}

check_options() {
    local with planned
    [[ $1 == acceptance || (-z $limits && $burn_in == 0) ]] || refuse "--limits and --burn-in are for acceptance, not $1."
    planned=$(repeat=1 burn_in=0 list_steps "$1" 2 | while read -r _ program; do echo -n " $program"; done)
    for with in "${withs[@]}"; do
        split_words "$with"
        [[ -n ${split[0]-} && "$planned " == *" ${split[0]} "* ]] ||
            refuse "--with must start with a program of $1 (${planned# }), and '$with' does not."
    done
    ! is_left_out spmd-report || refuse 'every job needs spmd-report for its verdict. Take it out of LEAVE_OUT.'
    if ((burn_in > 0)) && is_left_out roofline && is_left_out netload; then
        refuse '--burn-in needs roofline or netload. Take one out of LEAVE_OUT.'
    fi
    [[ -n $limits ]] || return 0
    [[ -x $PROGRAMS/spmd-report ]] || refuse "there is no $PROGRAMS/spmd-report. Run \`make build\`, or correct PROGRAMS in launch/site.sh."
    "$PROGRAMS/spmd-report" limits "$limits" >/dev/null || refuse 'correct the limits. Nothing has run.'
}

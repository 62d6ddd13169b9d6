# Shared by every run.sh: ESPnet-style options, and the dtm-zoo command.

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
if [[ -z "${PYTHON:-}" ]]; then
    if [[ -x "$root/.venv/bin/python" ]]; then PYTHON="$root/.venv/bin/python"; else PYTHON=python3; fi
fi

die() { echo "run.sh: $*" >&2; exit 1; }

# Sets the variables named in $options from --name value or --name=value.
parse_options() {
    local name value
    while (($#)); do
        case "$1" in
            -h | --help) sed -n '2,/^set /{/^#/s/^# \{0,1\}//p;}' "$0"; exit 0 ;;
            --*=*) name="${1%%=*}" value="${1#*=}"; shift ;;
            --*) (($# > 1)) || die "$1 needs a value"; name="$1" value="$2"; shift 2 ;;
            *) die "unexpected argument '$1'; see --help" ;;
        esac
        name="${name#--}" name="${name//-/_}"
        [[ " $options " == *" $name "* ]] || die "unknown option --$name; see --help"
        case "$name" in
            stage | stop_stage | ngpu | nproc | nj | full_steps | trial_steps)
                [[ "$value" =~ ^(0|[1-9][0-9]*)$ ]] || die "--$name needs a whole number, not '$value'" ;;
            hf_public) [[ "$value" =~ ^(true|false)$ ]] || die "--$name needs true or false, not '$value'" ;;
        esac
        printf -v "$name" %s "$value"
    done
}

# Splits the value of an option such as --train_args into the array `words`. Nothing is run or
# expanded but a leading ~/. Quotes group where they open a word or a value; any other is text.
split_words() {
    local text="$1 " word= before=" " quoted="^('([^']*)'|\"([^\"]*)\")"
    words=()
    while [[ -n "$text" ]]; do
        if [[ "$before" == [\ =] && "$text" =~ $quoted ]]; then
            word+="${BASH_REMATCH[2]}${BASH_REMATCH[3]}" text="${text:${#BASH_REMATCH[0]}}" before==
        elif [[ "$text" == [[:space:]]* ]]; then
            [[ "$before" == " " ]] || words+=("$word")
            word= text="${text:1}" before=" "
        elif [[ "$before" == " " && "$text" == "~/"* ]]; then
            word="$HOME" text="${text:1}" before=x
        elif [[ "$text" == \\[\ \'\"]?* ]]; then
            word+="${text:1:1}" text="${text:2}" before=x
        else
            before="${text:0:1}" word+="${text:0:1}" text="${text:1}"
        fi
    done
}

in_stage() { ((stage <= $1 && $1 <= stop_stage)) && echo "Stage $1: $2" >&2; }

needs() { [[ -e "$1" ]] || die "$1 is missing; run stage $2 first, with the same options"; }

# Status 3 means that bad files were skipped. The script goes on, and ends with that status.
skipped=0
trap 'exit $(($? ? $? : skipped))' EXIT
dtm_zoo() { "$PYTHON" -m dtm_zoo "$@" || { local status=$?; ((status == 3)) || return $status; skipped=3; }; }

# Sets $ngpu. Torch counts only the GPUs that it can use, and obeys CUDA_VISIBLE_DEVICES.
count_gpus() {
    [[ "$ngpu" != 0 && -z "${usable_gpus:-}" ]] || return 0
    usable_gpus="$("$PYTHON" -c 'import torch; print(torch.cuda.device_count())')"
    ngpu="${ngpu:-$usable_gpus}"
    ((ngpu <= usable_gpus)) || die "--ngpu is $ngpu, but torch can use $usable_gpus here"
}

# Trains under `accelerate launch`. SIGTERM goes to the trainers, which save and exit.
launch() {
    "$PYTHON" -c 'import importlib.util as u; assert u.find_spec("accelerate")' &>/dev/null ||
        die "training needs accelerate; in a clone of dtm-zoo, run: pip install '.[train,eval]'"
    count_gpus
    local processes="$ngpu"
    ((processes)) || { processes="$nproc"; set -- "$@" --cpu; }
    local flags=(--num_processes "$processes" --num_machines 1 --mixed_precision no --dynamo_backend no)
    # Despite its name, this option selects torchrun, which serves CPU processes too.
    ((processes == 1)) || flags+=(--multi_gpu)
    split_words "$launch_args"
    flags+=(${words[@]+"${words[@]}"})
    # Keep freed memory in the process: on a CPU, mapping it anew slows every step.
    MALLOC_MMAP_THRESHOLD_=1073741824 MALLOC_TRIM_THRESHOLD_=4294967296 \
        "$PYTHON" -m accelerate.commands.accelerate_cli launch --quiet "${flags[@]}" "$@" &
    local launcher=$! status=0
    trap 'pkill -TERM -P $launcher || kill $launcher; wait $launcher || true; exit 143' TERM INT
    wait $launcher || status=$?
    trap - TERM INT
    return $status
}

# The steps of an export's last run.
steps_of() { "$PYTHON" -c 'import json, sys; print(json.load(sys.stdin)["history"][-1]["steps"])' <"$1/config.json"; }

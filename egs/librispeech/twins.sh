#!/usr/bin/env bash
# Train the zoo's small twins on, export them, and time the paper's recipe. See docs/zoo.md.
#
#   --minutes N          for vfr-ple-small; ffr-small then takes the same number of steps (4)
#   --phase NAME         an overlay in recipes/phases (adversarial)
#   --train_args "K=V"   overrides for both twins
#   --full_steps N       of vfr-ple, whose log gives seconds a step and peak memory; 0 skips it (200)
#   --full_args "K=V"    overrides for that run
#   --expdir DIR         the exports go to DIR/TWIN+PHASE/model
#   --run_args "..."     more options of run.sh, such as --datadir and the sets
set -euo pipefail
here="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
source "$here/../common.sh"

minutes=4 phase=adversarial train_args= full_steps=200 full_args= expdir="$here/exp" run_args=
options="minutes phase train_args full_steps full_args expdir run_args"
parse_options "$@"
split_words "$run_args"
common=(--expdir "$expdir" ${words[@]+"${words[@]}"})

train() {
    "$here/run.sh" "${common[@]}" --stage 3 --stop_stage "$1" --recipe "$2" --train_args "$3" &
    trap 'kill $!; wait; exit 143' TERM INT
    wait $!
    trap - TERM INT
}

"$here/run.sh" "${common[@]}" --stop_stage 2
train 4 "vfr-ple-small+$phase" "$train_args train.init_from=vfr-ple-small train.minutes=$minutes"
steps="$(steps_of "$expdir/vfr-ple-small+$phase/model")"
train 4 "ffr-small+$phase" "$train_args train.init_from=ffr-small train.steps=$steps train.minutes=null"
if ((full_steps)); then
    train 3 vfr-ple "train.steps=$full_steps train.valid_utterances=2 $full_args"
fi

#!/usr/bin/env bash
# Train, export and score a DTM codec on LibriSpeech. See docs/training.md.
#
#   --stage N --stop_stage N   1 download, 2 cache, 3 train, 4 export, 5 score,
#                              6 tokenize, 7 transcriber, 8 publish (default: up to 5)
#   --recipe NAME              a name in recipes/, a YAML file, or NAME+OVERLAY (vfr-ple)
#   --train_args "K=V ..."     recipe overrides, and options of `dtm-zoo train`
#   --second_phase OVERLAY     stage 3 then trains RECIPE+OVERLAY from the first phase's export
#   --second_args "K=V ..."    that phase's --train_args
#   --datadir DIR              an existing LibriSpeech tree; else --mirror URL and --downloads DIR
#   --train_set "A B" --valid_set A --test_sets "A B"
#   --expdir DIR --tag NAME    manifests and caches go to DIR/data, the run to DIR/NAME
#   --ngpu N --nproc N --nj N  GPUs; CPU trainers when --ngpu is 0; decoding and scoring jobs
#   --launch_args "..."        more options of `accelerate launch`, as for several nodes
#   --eval_args "..."          more options of `dtm-zoo evaluate`
#   --asr_args "K=V ..."       settings of `dtm-zoo asr train`; "speller=null" is the paper's
#   --hf_repo ORG/NAME         where stage 8 publishes; add --hf_public true to make it public
set -euo pipefail
here="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
source "$here/../common.sh"

stage=1 stop_stage= recipe=vfr-ple train_args= launch_args= eval_args= asr_args=
second_phase= second_args= ngpu= nproc=1 nj=2
datadir= mirror= downloads="$here/downloads" expdir="$here/exp" tag= hf_repo= hf_public=false
train_set="train-clean-100 train-clean-360 train-other-500"
valid_set=dev-clean test_sets="test-clean test-other"
options="stage stop_stage recipe train_args launch_args eval_args asr_args ngpu nproc nj datadir mirror"
options+=" downloads expdir tag hf_repo hf_public train_set valid_set test_sets second_phase second_args"
parse_options "$@"
set -f

if [[ -n "$hf_repo" ]]; then last=8; else last=$((stage > 5 ? stage : 5)); fi
stop_stage="${stop_stage:-$last}"
((stage <= stop_stage)) || die "--stage $stage is after --stop_stage $stop_stage"
train_set="${train_set//,/ }" test_sets="${test_sets//,/ }"
[[ -n "$second_phase" || -z "$second_args" ]] || die "--second_args needs --second_phase"
name="$(basename "$recipe" .yaml)${second_phase:++$(basename "$second_phase" .yaml)}"
data="$expdir/data" exp="$expdir/${tag:-$name}"

# Takes a recipe, the run's folder, a text of settings, and any more settings.
train() {
    split_words "$3"
    launch -m dtm_zoo train "$1" --expdir "$2" "${job[@]}" "${@:4}" ${words[@]+"${words[@]}"}
}

export_model() { dtm_zoo export "$1" "$1/model" --dev "$data/$valid_set.jsonl" "${@:2}"; }

if in_stage 1 "manifests"; then
    dtm_zoo prepare "$data" $train_set $valid_set $test_sets --downloads "$downloads" \
        ${datadir:+--datadir "$datadir"} ${mirror:+--mirror "$mirror"}
fi

if in_stage 2 "audio cache"; then
    for name in $train_set; do
        needs "$data/$name.jsonl" 1
        dtm_zoo cache "$data/$name.jsonl" "$data/$name.cache" --jobs "$nj"
    done
fi

if in_stage 3 "training"; then
    needs "$data/$valid_set.jsonl" 1
    job=(--valid "$data/$valid_set.jsonl")
    for name in $train_set; do
        needs "$data/$name.cache/cache.json" 2
        job+=(--data "$data/$name.cache")
    done
    count_gpus
    if ((ngpu)); then job+=(--workers "$nj"); fi
    mkdir -p "$exp" && { printf '%q ' "$0" "$@"; echo; } >>"$exp/commands.txt"
    if [[ -z "$second_phase" ]]; then
        train "$recipe" "$exp" "$train_args"
    else
        train "$recipe" "$exp/first" "$train_args"
        export_model "$exp/first" --name "${tag:-$(basename "$recipe" .yaml)}"
        train "$recipe+$second_phase" "$exp" "$second_args" "train.init_from=$exp/first/model"
    fi
fi

if in_stage 4 "export"; then
    needs "$exp/checkpoints" 3
    needs "$data/$valid_set.jsonl" 1
    export_model "$exp" ${tag:+--name "$tag"}
fi

if in_stage 5 "scores"; then
    needs "$exp/model/config.json" 4
    split_words "$eval_args"
    for name in $test_sets; do
        needs "$data/$name.jsonl" 1
        dtm_zoo evaluate "$data/$name.jsonl" "$exp/scores/$name" --model "$exp/model" \
            --jobs "$nj" --card ${words[@]+"${words[@]}"}
    done
fi

if in_stage 6 "tokens"; then
    needs "$exp/model/config.json" 4
    for name in $train_set $valid_set $test_sets; do
        needs "$data/$name.jsonl" 1
        dtm_zoo tokenize "$data/$name.jsonl" "$exp/tokens" --split "$name" --model "$exp/model" \
            --jobs "$nj"
    done
fi

if in_stage 7 "transcriber"; then
    needs "$exp/tokens/README.md" 6
    job=("$exp/asr" --data "$exp/tokens" --model "$exp/model" --valid "$valid_set")
    job+=(speller.share=0.8)
    for name in $train_set; do job+=(--split "$name"); done
    split_words "$asr_args"
    launch -m dtm_zoo asr train "${job[@]}" ${words[@]+"${words[@]}"}
    for name in $test_sets; do
        dtm_zoo asr transcribe "$exp/asr" "$exp/tokens" --split "$name" --model "$exp/model" \
            --out "$exp/asr/$name.jsonl"
    done
fi

if [[ -n "$hf_repo" ]] && in_stage 8 "publishing"; then
    needs "$exp/model/config.json" 4
    needs "$exp/tokens/README.md" 6
    if [[ "$hf_public" == true ]]; then access=--public; else access=--private; fi
    dtm_zoo publish "$exp/model" "$hf_repo" $access
    dtm_zoo publish "$exp/tokens" "$hf_repo-tokens" $access
fi

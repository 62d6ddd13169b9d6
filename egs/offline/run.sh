#!/usr/bin/env bash
# Test, time and train on a machine that has only a pack from pack.py. See docs/offline.md.
#
#   --pack DIR                 the pack (pack)
#   --stage N --stop_stage N   1 kernel tests, 2 benchmark, 3 steps of vfr-ple, 4 time the twins, 5 train them (all)
#   --minutes N                for the whole command; the twins get what is left (25)
#   --out DIR                  for the log, the benchmark's table and a tar of each twin (results)
#   --expdir DIR               for packages, caches and checkpoints (exp/offline)
#   --credit "..."             who made the speech, for the twins' cards
#   --nj N                     loader processes of each run (7)
#   --full_steps N --trial_steps N   of stage 3 (200), and of each run of stage 4 (120)
#   --bench_args "..." --full_args "K=V" --train_args "K=V"   more for stages 2, 3, and 4 and 5
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

pack=pack stage=1 stop_stage=5 minutes=25 out=results expdir=exp/offline credit= nj=7
full_steps=200 trial_steps=120 bench_args= full_args= train_args=
options="pack stage stop_stage minutes out expdir credit nj full_steps trial_steps bench_args full_args train_args"
parse_options "$@"
[[ "$minutes" =~ ^[1-9][0-9]*$ ]] || die "--minutes needs a whole number, not '$minutes'"
[[ -f "$pack/train-000.parquet" ]] || die "$pack is not a pack; make one with egs/offline/pack.py"
mkdir -p "$out" "$expdir"
exec > >(tee -a "$out/log.txt") 2>&1

"$PYTHON" -m pip install --quiet --no-index --no-deps --upgrade --target "$expdir/site" "$pack"/wheels/*.whl
export PYTHONPATH="$root:$(cd "$expdir/site" && pwd)" PYTHONUNBUFFERED=1
"$PYTHON" "$root/egs/offline/unpack.py" "$pack" "$expdir" ${credit:+--credit "$credit"}
valid="$expdir/packed-valid.cache"

# A failed check must not cost the machine's remaining minutes. The script still ends with status 1.
check() { "$@" || { echo "FAILED: $*"; skipped=1; }; }

train() {
    local folder="$1" recipe="$2" more="$3"
    shift 3
    split_words "$more"
    dtm_zoo train "$recipe" --data "$expdir/packed-train.cache" --valid "$valid" --workers "$nj" \
        --expdir "$expdir/$folder" train.compile=false "$@" ${words[@]+"${words[@]}"}
}

twin() {
    local folder="$1" name="$2" phase="$3" run="$1/$2$3"
    shift 3
    train "$run" "$name$phase" "$train_args" "teacher.model=$pack/whisper-base" "$@" \
        train.save_every=2000 ${phase:+"train.init_from=$expdir/$folder/$name/model"}
    dtm_zoo export "$expdir/$run" "$expdir/$run/model" --dev "$valid" --name "$name"
}

# One phase of both twins, side by side: a small network alone leaves a GPU waiting for Python.
twins() {
    local folder="$1" name runs=()
    shift
    for name in vfr-ple-live ffr-live; do
        OMP_NUM_THREADS=1 twin "$folder" "$name" "$@" 2>&1 | sed -u "s/^/$name$1: /" &
        runs+=($!)
    done
    for name in "${runs[@]}"; do wait "$name"; done
}

# Trains a phase for as many steps as stage 4 says will fit in a percentage of the time left.
fitted() {
    local phase="$1" left=$(((minutes * 60 - SECONDS) * $2 / 100)) steps name
    steps="$("$PYTHON" "$root/egs/offline/pace.py" $((left > 0 ? left : 0)) \
        "$expdir/trial/"{vfr-ple,ffr}"-live$phase")"
    twins twins "$phase" "train.steps=$steps"
    for name in vfr-ple-live ffr-live; do
        tar -cf "$out/$name.tar" -C "$expdir/twins/$name$phase/model" .
    done
}

if in_stage 1 "kernel tests"; then
    check "$PYTHON" -m pytest -q -rs --noconftest --hypothesis-profile=ci -p no:cacheprovider \
        "$root/tests/test_attention.py"
fi

if in_stage 2 "benchmark"; then
    split_words "$bench_args"
    check dtm_zoo bench "$valid" --copies 200 --rounds 3 --peer none --recipe vfr-ple --dtype bfloat16 \
        --json "$out/bench.json" ${words[@]+"${words[@]}"}
fi

if in_stage 3 "the paper's recipe"; then
    check train vfr-ple vfr-ple "$full_args" "train.steps=$full_steps" train.valid_utterances=2
fi

if in_stage 4 "time the live twins"; then
    rm -rf "$expdir/trial"
    for phase in "" +live-decoder; do
        twins trial "$phase" "train.steps=$trial_steps" train.log_every=20 train.valid_utterances=1
    done
fi

if in_stage 5 "train the live twins"; then
    needs "$expdir/trial/ffr-live+live-decoder/model" 4
    [[ ! -e "$expdir/twins" ]] || die "$expdir holds an earlier run of the twins; name another --expdir"
    fitted "" 75
    fitted +live-decoder 100
fi

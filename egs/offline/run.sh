#!/usr/bin/env bash
# Test, time and train on a machine that has only a pack from pack.py. See docs/offline.md.
#
#   --pack DIR                 the pack (pack)
#   --stage N --stop_stage N   1 kernel tests, 2 benchmark, 3 steps of vfr-ple, 4 the live twins (all)
#   --minutes N                for the whole command; the twins get what is left (25)
#   --out DIR                  for the log, the benchmark's table and a tar of each twin (results)
#   --expdir DIR               for packages, caches and checkpoints (exp/offline)
#   --credit "..."             who made the speech, for the twins' cards
#   --nj N                     loader processes (12)
#   --full_steps N             of stage 3 (200)
#   --bench_args "..." --full_args "K=V" --train_args "K=V"   more for stages 2, 3 and 4
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

pack=pack stage=1 stop_stage=4 minutes=25 out=results expdir=exp/offline credit= nj=12
full_steps=200 bench_args= full_args= train_args=
options="pack stage stop_stage minutes out expdir credit nj full_steps bench_args full_args train_args"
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

# Trains both twins for one phase: the first for so many seconds, and the second for as many steps.
twins() {
    local phase="$1" seconds=$(($2 > 1 ? $2 : 1)) name length
    shift 2
    length=(train.steps=100000000 "train.minutes=$((seconds / 60)).$(printf %02d $((seconds % 60 * 5 / 3)))")
    for name in vfr-ple-live ffr-live; do
        train "$name$phase" "$name$phase" "$train_args" "${length[@]}" train.save_every=2000 "$@" \
            ${phase:+"train.init_from=$expdir/$name/model"}
        dtm_zoo export "$expdir/$name$phase" "$expdir/$name$phase/model" --dev "$valid" --name "$name"
        tar -cf "$out/$name.tar" -C "$expdir/$name$phase/model" .
        length=("train.steps=$(steps_of "$expdir/$name$phase/model")")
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

if in_stage 4 "the live twins"; then
    [[ ! -e "$expdir/vfr-ple-live" ]] || die "$expdir holds an earlier run of the twins; name another --expdir"
    # A run takes about 20 s to start and export. The first phase gets three quarters of the rest.
    twins "" $(((minutes * 60 - SECONDS - 4 * 20) * 3 / 8)) train.batch_size=32
    twins +live-decoder $(((minutes * 60 - SECONDS - 2 * 20) / 2)) train.batch_size=128
fi

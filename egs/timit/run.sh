#!/usr/bin/env bash
# The boundary study's protocol on your licensed copy of TIMIT. See docs/boundaries.md.
#
#   --datadir DIR          the folder that holds TRAIN and TEST, in either letter case
#   --stage N --stop_stage N   1 align TEST, 2 run the study
#   --alignments DIR       your own, such as MFA's, as in the paper; or "timit" for the corpus's labels
#   --dev_region NAME      the dialect region of TRAIN that calibrates thresholds (DR1)
#   --study_args "..."     more options of `dtm-zoo boundaries`
#   --expdir DIR --nj N
set -euo pipefail
here="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
source "$here/../common.sh"

stage=1 stop_stage=2 datadir= alignments= dev_region=DR1 study_args= expdir="$here/exp" nj=2
options="stage stop_stage datadir alignments dev_region study_args expdir nj"
parse_options "$@"
set -f

[[ -d "$datadir" ]] || die "--datadir must be your copy of TIMIT"
test="$(find "$datadir/" -mindepth 1 -maxdepth 3 -type d -iname TEST -print -quit)"
dev="$(find "$datadir/" -maxdepth 4 -type d -ipath "*/TRAIN/$dev_region" -print -quit)"
[[ -n "$test" && -n "$dev" ]] || die "$datadir: has no TEST, or no TRAIN/$dev_region"

if [[ -z "$alignments" ]] && in_stage 1 "alignments"; then
    dtm_zoo align "$test" "$expdir/alignments" --jobs "$nj"
fi

if in_stage 2 "the study"; then
    case "$alignments" in
        "") needs "$expdir/alignments" 1; labels=(--alignments "$expdir/alignments") ;;
        timit) labels=(--alignments "$test" --aligner "TIMIT's own labels") ;;
        *) labels=(--alignments "$alignments") ;;
    esac
    split_words "$study_args"
    dtm_zoo boundaries "$test" "$expdir/study" --dev "$dev" "${labels[@]}" --jobs "$nj" \
        ${words[@]+"${words[@]}"}
fi

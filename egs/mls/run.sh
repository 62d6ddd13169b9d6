#!/usr/bin/env bash
# Score a model on each language of Multilingual LibriSpeech. See docs/evaluating.md.
#
#   --datadir DIR        the folder that holds mls_german, mls_dutch_opus, ...
#   --model NAME         (vfr-ple-small)
#   --asr MODEL          a multilingual Whisper (openai/whisper-small)
#   --eval_args "..."    more options of `dtm-zoo evaluate`
#   --expdir DIR --nj N
set -euo pipefail
here="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
source "$here/../common.sh"

datadir= model=vfr-ple-small asr=openai/whisper-small eval_args= expdir="$here/exp" nj=2 found=
options="datadir model asr eval_args expdir nj"
parse_options "$@"
split_words "$eval_args"

for pair in english:en german:de dutch:nl french:fr spanish:es italian:it portuguese:pt polish:pl; do
    language="${pair%:*}"
    for test in "$datadir/mls_$language/test" "$datadir/mls_${language}_opus/test"; do
        [[ -d "$test" ]] || continue
        echo "== $language" && found=true
        dtm_zoo evaluate "$test" "$expdir/$language" --model "$model" --language "${pair#*:}" \
            --judge pesq --judge stoi --judge "asr:$asr" --jobs "$nj" ${words[@]+"${words[@]}"}
        break
    done
done
[[ -n "$found" ]] || die "--datadir '$datadir' has no mls_<language>/test"

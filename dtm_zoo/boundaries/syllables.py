"""Syllable onsets by sonority, for ARPAbet, TIMIT's phones and IPA."""

import unicodedata
from collections.abc import Sequence

VOWEL, GLIDE, LIQUID, NASAL, FRICATIVE, STOP, CLOSURE = range(6, -1, -1)
_ARPABET = {
    phone: sonority
    for sonority, phones in {
        VOWEL: "aa ae ah ao aw ax ax-h axr ay eh el em en eng er ey ih ix iy ow oy uh uw ux",
        GLIDE: "w y",
        LIQUID: "l r",
        NASAL: "m n ng nx",
        FRICATIVE: "dh f hh hv s sh th v z zh",
        STOP: "b ch d dx g jh k p q t",
        CLOSURE: "bcl dcl gcl kcl pcl tcl",
    }.items()
    for phone in phones.split()
}
_IPA = {
    symbol: sonority
    for sonority, symbols in {
        VOWEL: "aeiouyæøœɐɑɒɔɘəɚɛɜɝɞɤɨɪɯɵɶʉʊʌʏ",  # noqa: RUF001
        GLIDE: "jwɥɰʋ",  # noqa: RUF001
        LIQUID: "lrɫɭɹɻɽɾʀʎ",
        NASAL: "mnŋɱɲɳɴ",
        FRICATIVE: "fhsvxzðħɕɣɦɬɸʁʂʃʐʑʒʝβθχ",  # noqa: RUF001
    }.items()
    for symbol in symbols
}
_SYLLABIC, _NOT_SYLLABIC = "\u0329", "\u032f"
_NO_ONSET = ("ng", "ŋ")


def _ipa_sonority(phone: str) -> int:
    if _SYLLABIC in phone:
        return VOWEL
    letters = unicodedata.normalize("NFD", phone).lstrip("\u02c8\u02cc")
    sonority = _IPA.get(letters[:1], STOP)
    return GLIDE if sonority == VOWEL and letters[1:2] == _NOT_SYLLABIC else sonority


def sonorities(phones: Sequence[str]) -> list[int]:
    """Pass a whole utterance: `y` is a glide in ARPAbet and a vowel in IPA."""
    bare = [phone.lower().rstrip("012") for phone in phones]
    if sum(phone in _ARPABET for phone in bare) >= 0.95 * len(bare):
        return [_ARPABET.get(phone, STOP) for phone in bare]
    return [_ipa_sonority(phone) for phone in phones]


def later_onsets(phones: Sequence[str], sonority: Sequence[int]) -> list[int]:
    """Where a word's second and later syllables start: each takes the longest rising onset."""
    onsets = []
    for start in [index for index, value in enumerate(sonority) if value == VOWEL][1:]:
        while sonority[start - 1] < sonority[start] and phones[start - 1].lower() not in _NO_ONSET:
            start -= 1
        onsets.append(start)
    return onsets

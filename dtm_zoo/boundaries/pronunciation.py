"""English text as spoken words, and pronunciations for words that no dictionary has."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

from num2words import num2words

SYMBOLS = {"&": " and ", "%": " percent ", "+": " plus ", "@": " at ", "\u2019": "'"}
CURRENCIES = {"$": "dollars", "£": "pounds", "€": "euros"}
_RULES = """
a=AE b=B c=K d=D e=EH f=F g=G h=HH i=IH j=JH k=K l=L m=M n=N o=AA p=P q=K r=R s=S t=T u=AH v=V
w=W x=K-S y=IY z=Z '= ch=CH sh=SH th=TH ph=F wh=W ck=K ng=NG qu=K-W gh=G ce=S-EH ci=S-IH cy=S-IY
ee=IY ea=IY ie=IY ei=AY ey=IY ai=EY ay=EY oo=UW ou=AW ow=OW oa=OW oe=OW oi=OY oy=OY au=AO aw=AO
ew=UW eu=UW ue=UW ae=IY er=ER ir=ER ur=ER ar=AA-R or=AO-R sch=SH tch=CH dge=JH igh=AY
tion=SH-AH-N sion=ZH-AH-N e$= s$=Z 's$=Z es$=Z ed$=D a$=AH o$=OW i$=IY ce$=S ge$=JH le$=AH-L
ly$=L-IY ing=IH-NG ous$=AH-S eth$=AH-TH est$=AH-S-T ness$=N-AH-S less$=L-AH-S ble$=B-AH-L $=
"""
SPELLINGS = dict(rule.replace("-", " ").split("=") for rule in _RULES.split())
"""Letters, with $ for the end of the word, and the phones that they most often stand for."""


def _say_number(match: re.Match[str]) -> str:
    currency, digits, ending = match[1], match[2], match[3]
    plain = digits.replace(",", "")
    if len(plain) > 15 or re.match(r"0\d", plain):
        words = " ".join(num2words(digit) for digit in plain if digit != ".")
    elif ending and "." not in plain:
        words = num2words(int(plain), to="ordinal")
    elif not currency and re.fullmatch(r"1[1-9]\d\d|20\d\d", digits):
        words = num2words(int(plain), to="year")
    else:
        words = num2words(plain)
    return f" {words} {CURRENCIES.get(currency, '')} "


def spoken_words(text: str) -> list[str]:
    """Lower-case words, with numbers spelled out and accents dropped."""
    text = "".join(SYMBOLS.get(letter, letter) for letter in text.casefold())
    text = re.sub(r"([$£€]?)(\d+(?:,\d{3})*(?:\.\d+)?)((?:st|nd|rd|th)\b)?", _say_number, text)
    text = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.findall(r"[^\W_]+(?:'[^\W_]+)*", text)


def guess_phones(word: str, lookup: Callable[[str], str | None]) -> str:
    """The cheapest cut of `word` into dictionary words and spelling rules; longer is cheaper."""
    text = word + "$"

    @cache
    def rest(start: int) -> tuple[float, tuple[str, ...]]:
        if start == len(text):
            return 0, ()
        options = []
        for end in range(start + 1, min(start + 20, len(text)) + 1):
            piece = text[start:end]
            known = lookup(piece) if len(piece) > 3 else None
            if known and len(known.split()) <= len(piece):  # Not an abbreviation, spelled out.
                options.append((1.0, known, end))
            elif piece in SPELLINGS:
                options.append((0.9, SPELLINGS[piece], end))
            elif len(piece) == 1:
                options.append((2.0, "AH", end))
        return min(
            (cost + rest(end)[0], (*sounds.split(), *rest(end)[1])) for cost, sounds, end in options
        )

    for start in reversed(range(len(text))):  # From the end, which keeps the recursion shallow.
        phones = rest(start)[1]
    return (
        " ".join(p for p, before in zip(phones, ("", *phones), strict=False) if p != before) or "AH"
    )

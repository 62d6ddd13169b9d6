"""Tokens as the text files that ESPnet and Kaldi recipes read."""

from pathlib import Path

import datasets

from dtm_zoo.core.files import atomic, kaldi_id, write_text
from dtm_zoo.corpus.token_datasets import iter_tokens, token_space
from dtm_zoo.tokens.vocabulary import Vocabulary


def export_kaldi(dataset: datasets.Dataset, out: Path) -> None:
    """Write `tokens`, `token_list`, `text` and `utt2spk`, sorted by id as Kaldi wants."""
    vocabulary = Vocabulary(token_space(dataset))
    strings, ids = vocabulary.strings(), [kaldi_id(key) for key in dataset["id"]]
    dataset, ids = dataset.select(sorted(range(len(ids)), key=ids.__getitem__)), sorted(ids)
    with atomic(out / "tokens") as scratch, scratch.open("w", encoding="utf-8") as file:
        for key, tokens in zip(ids, iter_tokens(dataset), strict=True):
            words = (strings[one] for one in vocabulary.to_ids(tokens, exact_length=False))
            file.write(f"{key} {' '.join(words)}\n")
    write_text(out / "token_list", "\n".join(["<blank>", "<unk>", *strings, "<sos/eos>\n"]))
    texts, speakers = (zip(ids, dataset[column], strict=True) for column in ("text", "speaker"))
    write_text(
        out / "text", "".join(f"{key} {' '.join(text.split())}\n" for key, text in texts if text)
    )
    write_text(
        out / "utt2spk",
        "".join(f"{key} {kaldi_id(who) if who else key}\n" for key, who in speakers),
    )

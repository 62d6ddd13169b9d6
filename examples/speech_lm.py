"""Teach a text language model to continue speech: python examples/speech_lm.py SOURCE OUT_DIR

A few steps show every part working together. Real speech needs thousands of hours.
"""

from itertools import chain, islice, repeat
from pathlib import Path

import torch
import typer
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

from dtm_zoo import load
from dtm_zoo.audio import write_audio
from dtm_zoo.datasets import iter_tokens, load_tokens, tokenize

CONTEXT, PROMPT = 192, 100


def main(source: str, out: Path, lm: str = "HuggingFaceTB/SmolLM2-135M", steps: int = 10) -> None:
    torch.manual_seed(0)
    codec = load("vfr-ple-small")
    tokenize(source, out / "tokens", codec)
    dataset = load_tokens(out / "tokens", codec=codec)

    tokenizer = AutoTokenizer.from_pretrained(lm)
    vocabulary = codec.vocabulary(offset=len(tokenizer))
    tokenizer.add_tokens(vocabulary.strings())
    model = AutoModelForCausalLM.from_pretrained(lm, dtype="float32")
    model.resize_token_embeddings(len(tokenizer))

    pad = tokenizer.eos_token_id
    loader = DataLoader(dataset, batch_size=2, shuffle=True, collate_fn=vocabulary.collator(pad))
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4, fused=True)
    for step, batch in enumerate(islice(chain.from_iterable(repeat(loader)), steps), 1):
        loss = model(**{name: values[:, :CONTEXT] for name, values in batch.items()}).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.2f}")

    text = vocabulary.to_text(next(iter_tokens(dataset)), exact_length=False)
    prompt = tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids[:, :PROMPT]
    ids = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=PROMPT,
        do_sample=True,
        suppress_tokens=list(range(vocabulary.offset)),
        pad_token_id=pad,
    )
    tokens = vocabulary.from_ids(ids[0], lenient=True)
    write_audio(out / "continuation.wav", [codec.decode(tokens)], codec.sample_rate)
    print(f"{out / 'continuation.wav'}: {tokens}")


if __name__ == "__main__":
    typer.run(main)

"""From a corpus to streamed speech: python examples/speech_lm.py SOURCE OUT_DIR

A text language model learns to continue speech, and to transcribe and speak if the corpus has
transcripts. The defaults show that it learns. Speech that makes sense needs thousands of hours.
"""

import math
from collections import Counter
from itertools import chain, islice, repeat
from pathlib import Path

import torch
import typer
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from dtm_zoo import InputError, load
from dtm_zoo.audio import write_audio
from dtm_zoo.datasets import iter_tokens, load_tokens, tokenize
from dtm_zoo.lm import (
    PackedCollator,
    SpeechLogitsProcessor,
    SpeechStreamer,
    SpeechVocabulary,
    build_prompt,
    build_sequences,
    extend_embeddings,
    extend_tokenizer,
    pack,
)
from dtm_zoo.nn.precision import autocast, choose_precision

HELD_OUT_SHARE, MOST_HELD_OUT, PROMPT_TOKENS = 0.05, 200, 50


def hold_out(dataset: Dataset) -> tuple[Dataset, Dataset]:
    """Hold out the last rows. If there are other speakers, only those are trained on."""
    cut = len(dataset) - min(math.ceil(HELD_OUT_SHARE * len(dataset)), MOST_HELD_OUT)
    if cut < 1:
        raise InputError("the corpus needs at least two utterances")
    speakers = list(dataset["speaker"])
    unseen = set(speakers[cut:]) - {None}
    others = [index for index in range(cut) if speakers[index] not in unseen]
    return dataset.select(others or range(cut)), dataset.select(range(cut, len(dataset)))


def answers(sequences: Dataset) -> Counter[int]:
    """How often each id is to be predicted."""
    return Counter(one for labels in sequences["labels"] for one in labels if one >= 0)


def unigram_bits(train: Counter[int], test: Counter[int], vocabulary: SpeechVocabulary) -> float:
    """What the ids cost if only their frequencies are known, with one added to every count."""
    total = train.total() + len(vocabulary) + 2  # The end marker and eos are predicted too.
    return -sum(count * math.log2((train[one] + 1) / total) for one, count in test.items())


@torch.no_grad()
def model_bits(model: PreTrainedModel, sequences: Dataset) -> float:
    """What the same ids cost under the model."""
    nats = 0.0
    for row in sequences.with_format("torch", ["input_ids", "labels"], device=str(model.device)):
        loss = model(row["input_ids"][None], labels=row["labels"][None]).loss
        nats += loss.item() * int((row["labels"] >= 0).sum())
    return nats / math.log(2)


def train(model: PreTrainedModel, loader: DataLoader, steps: int, lr: float) -> None:
    optimizer = torch.optim.AdamW(model.train().parameters(), lr, (0.9, 0.95), fused=True)
    for step, batch in enumerate(islice(chain.from_iterable(repeat(loader)), steps), 1):
        optimizer.param_groups[0]["lr"] = lr * min(10 * step, steps + 1 - step) / steps
        tensors = {name: v.to(model.device) for name, v in batch.items() if torch.is_tensor(v)}
        with autocast(model.device, choose_precision("auto", model.device)):
            loss = model(**batch | tensors).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.2f}")
    model.eval()


def main(
    source: str,
    out: Path,
    lm: str = "HuggingFaceTB/SmolLM2-135M",
    codec_name: str = "vfr-ple-small",
    task: list[str] = ["continuation"],  # noqa: B006
    steps: int = 60,
    length: int = 256,
    batch_size: int = 1,
    lr: float = 1e-3,
) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    codec = load(codec_name, device=device)
    tokenize(source, out / "tokens", codec)
    learned, held_out = hold_out(load_tokens(out / "tokens", codec=codec))

    tokenizer = AutoTokenizer.from_pretrained(lm)
    model = AutoModelForCausalLM.from_pretrained(lm, dtype="float32").to(device)
    vocabulary = extend_tokenizer(tokenizer, codec)
    extend_embeddings(model, vocabulary, codec)

    rows = pack(build_sequences(learned, vocabulary, task, max_length=length), length)
    train(model, DataLoader(rows, batch_size, True, collate_fn=PackedCollator(model)), steps, lr)
    model.save_pretrained(out / "model")
    tokenizer.save_pretrained(out / "model")

    seen, unseen = (
        build_sequences(part, vocabulary, "continuation", max_length=length)
        for part in (learned, held_out)
    )
    seconds, counts = sum(held_out["num_samples"]) / codec.sample_rate, answers(unseen)
    print(f"held out: {seconds:.0f} s, {counts.total() / seconds:.1f} ids a second")
    print(f"unigram: {unigram_bits(answers(seen), counts, vocabulary) / seconds:.0f} bits a second")
    print(f"model: {model_bits(model, unseen) / seconds:.0f} bits a second")

    opening = next(iter_tokens(held_out))[:PROMPT_TOKENS]
    prompt = torch.tensor([build_prompt(vocabulary, "continuation", tokens=opening)], device=device)
    blocks = [codec.decode(opening)]
    model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=True,
        top_k=0,
        max_length=length,
        eos_token_id=vocabulary.end_id,
        pad_token_id=vocabulary.end_id,
        logits_processor=[SpeechLogitsProcessor(vocabulary, length)],
        streamer=SpeechStreamer(vocabulary, codec, blocks.append),  # Or a sound card's `write`.
    )
    write_audio(out / "continuation.wav", blocks, codec.sample_rate)
    total = sum(map(len, blocks)) / codec.sample_rate
    print(f"{out / 'continuation.wav'}: {total:.2f} s, the first {opening.seconds:.2f} s given")


if __name__ == "__main__":
    typer.run(main)

"""A frozen causal language model with LoRA, reading q1 codes and durations."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import peft
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dtm_zoo.asr.config import FORMAT_VERSION, TranscriberInfo
from dtm_zoo.asr.speller import Speller
from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.zoo.loading import load
from dtm_zoo.codecs.zoo.weights import read_weights, save_weights
from dtm_zoo.core.errors import InputError, refuse_newer
from dtm_zoo.core.files import read_json, write_json
from dtm_zoo.nn.precision import autocast, choose_precision
from dtm_zoo.pretrained.loading import load_model, loading
from dtm_zoo.tokens.sequence import Tokens

INFO, WEIGHTS = "transcriber.json", "transcriber.safetensors"
INSTRUCTION, DRAFT, CUE = "Transcribe the speech.\nSpeech:", "\nDraft: ", "\nText:"
TEXT_TOKENS_A_SECOND, IGNORED = 8, -100


def _mlp(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width))


def _left_padded(rows: Sequence[Tensor], value: float = 0) -> Tensor:
    return pad_sequence(list(rows), batch_first=True, padding_value=value, padding_side="left")


class Transcriber(nn.Module):
    vectors: Tensor

    def __init__(self, info: TranscriberInfo, codec: Codec, device: str | torch.device) -> None:
        super().__init__()
        codec.check_space(info.space, "the transcriber's tokens", info.codec)
        self.info, config = info, info.config
        self.precision = choose_precision(config.precision, torch.device(device))
        with loading(config.lm):
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(config.lm)
        # On a CPU, the fused attention kernel has a very slow backward pass.
        attention = "eager" if torch.device(device).type == "cpu" else None
        base = load_model(
            transformers.AutoModelForCausalLM,
            config.lm,
            dtype=self.precision,
            attn_implementation=attention,
        )
        lora = peft.LoraConfig(
            r=config.lora_rank,
            lora_alpha=config.lora_alpha,
            lora_dropout=config.lora_dropout,
            target_modules="all-linear",
        )
        self.lm: Any = peft.get_peft_model(base, lora)
        width, vectors = base.get_input_embeddings().embedding_dim, codec.code_vectors().float()
        self.register_buffer("vectors", F.layer_norm(vectors, vectors.shape[1:]), persistent=False)
        self.content, self.timing = _mlp(vectors.shape[1], width), _mlp(1, width)
        self.speller = config.speller and Speller(config.speller, info.alphabet, self.vectors)
        self.to(device)

    def trained_weights(self) -> dict[str, Tensor]:
        return {name: w.detach() for name, w in self.named_parameters() if w.requires_grad}

    def load_trained_weights(self, weights: dict[str, Tensor], origin: Path) -> None:
        shapes = [
            {k: v.shape for k, v in side.items()} for side in (weights, self.trained_weights())
        ]
        if odd := sorted(name for name, _ in shapes[0].items() ^ shapes[1].items()):
            raise InputError(f"{origin}: the weight {odd[0]} does not fit {self.info.config.lm}")
        self.load_state_dict(weights, strict=False)

    def save(self, folder: Path) -> None:
        """Only the LoRA matrices, the projectors and the speller."""
        save_weights(self.trained_weights(), folder / WEIGHTS)
        write_json(folder / INFO, self.info.model_dump())

    @classmethod
    def load(cls, folder: Path, codec: Codec | None = None, device: str = "cpu") -> Self:
        """Without `codec`, the one that it was trained on is loaded by name."""
        info = read_info(folder)
        model = cls(info, codec or load(info.codec), device)
        model.load_trained_weights(read_weights(folder / WEIGHTS), folder / WEIGHTS)
        return model.eval()

    def _ids(self, text: str, end: bool = False) -> Tensor:
        # A transcript that spells out a special token is still only text.
        ids = self.tokenizer(text, add_special_tokens=False, split_special_tokens=True).input_ids
        return torch.tensor(ids + [self.tokenizer.eos_token_id] * end, device=self.vectors.device)

    def _prompt(self, tokens: Tokens, part: slice = slice(None)) -> Tensor:
        """The instruction, the speech, the speller's draft and the cue, [steps, width]."""
        if tokens.space != self.info.space:
            raise InputError(
                f"the tokens are of token space {tokens.space.fingerprint}, but this transcriber "
                f"reads those of {self.info.codec} ({self.info.space.fingerprint})"
            )
        device, embed = self.vectors.device, self.lm.get_input_embeddings()
        q1 = tokens.codes.view(len(tokens), -1)[part, 0].to(device)
        durations = tokens.durations[part, None].to(device).log1p()
        speech = self.content(self.vectors[q1]) + self.timing(durations)
        cue = CUE
        if self.speller:
            own = Tokens(tokens.codes[part], tokens.durations[part], space=tokens.space)
            with autocast(device, torch.float32):
                cue = DRAFT + self.speller.spell([own])[0] + CUE
        return torch.cat(
            [embed(self._ids(INSTRUCTION)), speech.to(self.precision), embed(self._ids(cue))]
        )

    def _batch(self, rows: Sequence[Tensor]) -> dict[str, Tensor]:
        mask = _left_padded([torch.ones(len(row), dtype=torch.long) for row in rows])
        return {"inputs_embeds": _left_padded(rows), "attention_mask": mask.to(rows[0].device)}

    def forward(self, batch: Sequence[Tokens], texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Each utterance's summed loss on its lower-cased text and EOS, and how many those are."""
        targets = [self._ids(" " + text.lower().strip(), end=True) for text in texts]
        embed, labels = self.lm.get_input_embeddings(), _left_padded(targets, IGNORED)
        with autocast(self.vectors.device, self.precision):
            rows = [
                torch.cat([self._prompt(t), embed(ids[:-1])])
                for t, ids in zip(batch, targets, strict=True)
            ]
            inputs = self._batch(rows)
            positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
            logits = self.lm(
                **inputs, position_ids=positions, logits_to_keep=labels.shape[1], use_cache=False
            ).logits
        scored = labels != IGNORED
        losses = F.cross_entropy(
            logits[:, -labels.shape[1] :][scored].float(), labels[scored], reduction="none"
        )
        counts = scored.sum(1)
        return torch.stack([part.sum() for part in losses.split(counts.tolist())]), counts

    @torch.no_grad()
    def transcribe(self, clips: Sequence[Tokens], batch_size: int = 8) -> list[str]:
        """Greedy decoding, in batches of like length."""
        size, eos = self.info.config.max_tokens, self.tokenizer.eos_token_id
        parts = [(i, start) for i, clip in enumerate(clips) for start in range(0, len(clip), size)]
        by_length = sorted(parts, key=lambda part: min(len(clips[part[0]]) - part[1], size))
        heard: dict[tuple[int, int], str] = {}
        for first in range(0, len(parts), batch_size):
            chosen = by_length[first : first + batch_size]
            frames = [int(clips[i].durations[start : start + size].sum()) for i, start in chosen]
            limits = [
                8 + min(round(TEXT_TOKENS_A_SECOND * n / self.info.space.frame_rate), 4 * size)
                for n in frames
            ]
            with autocast(self.vectors.device, self.precision):
                rows = [self._prompt(clips[i], slice(start, start + size)) for i, start in chosen]
                ids = self.lm.generate(
                    **self._batch(rows),
                    max_new_tokens=max(limits),
                    do_sample=False,
                    repetition_penalty=1.0,
                    eos_token_id=eos,
                    pad_token_id=eos,
                )
            for part, row, limit in zip(chosen, ids, limits, strict=True):
                heard[part] = self.tokenizer.decode(row[:limit], skip_special_tokens=True)
        return [
            " ".join(" ".join(heard[part] for part in group).split())
            for _, group in groupby(parts, key=lambda part: part[0])
        ]


def read_info(folder: Path) -> TranscriberInfo:
    if not ((folder / INFO).is_file() and (folder / WEIGHTS).is_file()):
        raise InputError(f"{folder}: no transcriber here; run `dtm-zoo asr train`")
    values = read_json(folder / INFO)
    version = isinstance(values, dict) and values.get("format_version")
    refuse_newer(folder / INFO, "transcriber", version, FORMAT_VERSION)
    return TranscriberInfo.parse(values, folder / INFO)

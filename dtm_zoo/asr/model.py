"""A frozen causal language model with LoRA, reading q1 codes and durations."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Self

import peft
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dtm_zoo.asr.config import FORMAT_VERSION, TranscriberInfo
from dtm_zoo.asr.guide import Guide, Pieces
from dtm_zoo.asr.speller import Speller, plain
from dtm_zoo.codecs.base import Codec
from dtm_zoo.codecs.zoo.loading import load
from dtm_zoo.codecs.zoo.weights import read_weights, save_weights
from dtm_zoo.core.errors import InputError, refuse_newer
from dtm_zoo.core.files import read_json, write_json
from dtm_zoo.nn.precision import autocast, choose_precision
from dtm_zoo.pretrained.loading import load_model, loading
from dtm_zoo.tokens.sequence import Tokens

INFO, WEIGHTS = "transcriber.json", "transcriber.safetensors"
INSTRUCTION, CUE = "Transcribe the speech.\nSpeech:", "\nText:"
TEXT_TOKENS_A_SECOND, IGNORED = 8, -100
GRAIN = 8
"""In bfloat16, lengths are multiples of this: a CPU builds and keeps a kernel for each shape."""


def _mlp(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width))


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
        self.pieces = config.speller and Pieces(self.tokenizer, info.alphabet)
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

    def _padded(self, rows: Sequence[Tensor], value: float = 0) -> Tensor:
        """Stacked, with the padding on the left."""
        padded = pad_sequence(list(rows), True, value, padding_side="left")
        more = -padded.shape[1] % GRAIN if self.precision == torch.bfloat16 else 0
        return F.pad(padded, (*[0, 0] * (padded.ndim - 2), more, 0), value=value)

    def _prompts(self, batch: Sequence[Tokens]) -> list[Tensor]:
        """The instruction, the speech and the cue, [steps, width] for each clip."""
        if foreign := [one.space for one in batch if one.space != self.info.space]:
            raise InputError(
                f"the tokens are of token space {foreign[0].fingerprint}, but this transcriber "
                f"reads those of {self.info.codec} ({self.info.space.fingerprint})"
            )
        device, embed = self.vectors.device, self.lm.get_input_embeddings()
        q1 = self._padded([one.codes.view(len(one), -1)[:, 0] for one in batch]).to(device)
        durations = self._padded([one.durations[:, None] for one in batch]).to(device)
        speech = (self.content(self.vectors[q1]) + self.timing(durations.log1p())).to(
            self.precision
        )
        instruction, cue = embed(self._ids(INSTRUCTION)), embed(self._ids(CUE))
        return [
            torch.cat([instruction, own[len(own) - len(tokens) :], cue])
            for tokens, own in zip(batch, speech, strict=True)
        ]

    def _batch(self, rows: Sequence[Tensor]) -> dict[str, Tensor]:
        mask = self._padded([torch.ones(len(row), dtype=torch.long) for row in rows])
        return {"inputs_embeds": self._padded(rows), "attention_mask": mask.to(rows[0].device)}

    def forward(self, batch: Sequence[Tokens], texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Each utterance's summed loss on its lower-cased text and EOS, and how many those are."""
        targets = [self._ids(" " + plain(text), end=True) for text in texts]
        embed, labels = self.lm.get_input_embeddings(), self._padded(targets, IGNORED)
        with autocast(self.vectors.device, self.precision):
            pairs = zip(self._prompts(batch), targets, strict=True)
            inputs = self._batch([torch.cat([prompt, embed(ids[:-1])]) for prompt, ids in pairs])
            positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
            logits = self.lm(
                **inputs, position_ids=positions, logits_to_keep=labels.shape[1], use_cache=False
            ).logits
        scored = labels != IGNORED
        logits = logits[:, -labels.shape[1] :][scored].float()
        losses = F.cross_entropy(logits, labels[scored], reduction="none")
        counts = scored.sum(1)
        return torch.stack([part.sum() for part in losses.split(counts.tolist())]), counts

    def _generate(self, batch: Sequence[Tokens]) -> list[str]:
        eos, most = self.tokenizer.eos_token_id, 4 * self.info.config.max_tokens
        seconds = [one.num_frames / one.space.frame_rate for one in batch]
        limits = [8 + min(round(TEXT_TOKENS_A_SECOND * own), most) for own in seconds]
        with autocast(self.vectors.device, self.precision):
            inputs = self._batch(self._prompts(batch))
        search: dict[str, Any] = {"num_beams": 1}
        if self.speller and self.pieces:
            config, letters = self.speller.config, self.speller.log_probabilities(batch)
            search["logits_processor"] = [Guide(self.pieces, letters, config)]
            if config.beams > 1:
                search |= {"num_beams": config.beams, "length_penalty": 0.0}
        with autocast(self.vectors.device, self.precision):
            ids = self.lm.generate(
                **inputs,
                **search,
                max_new_tokens=max(limits),
                do_sample=False,
                repetition_penalty=1.0,
                eos_token_id=eos,
                pad_token_id=eos,
            )
        rows = [row[:limit] for row, limit in zip(ids, limits, strict=True)]
        return self.tokenizer.batch_decode(rows, skip_special_tokens=True)

    @torch.no_grad()
    def transcribe(self, clips: Sequence[Tokens], batch_size: int = 8) -> list[str]:
        """Each clip's text, from batches of like length."""
        size = self.info.config.max_tokens
        parts = [[clip[at : at + size] for at in range(0, len(clip), size)] for clip in clips]
        flat = [part for own in parts for part in own]
        by_length = sorted(range(len(flat)), key=lambda index: len(flat[index]))
        heard: dict[int, str] = {}
        for first in range(0, len(flat), batch_size):
            chosen = by_length[first : first + batch_size]
            heard |= zip(chosen, self._generate([flat[index] for index in chosen]), strict=True)
        texts = (heard[index] for index in range(len(flat)))
        return [" ".join(" ".join(islice(texts, len(own))).split()) for own in parts]


def read_info(folder: Path) -> TranscriberInfo:
    if not ((folder / INFO).is_file() and (folder / WEIGHTS).is_file()):
        raise InputError(f"{folder}: no transcriber here; run `dtm-zoo asr train`")
    values = read_json(folder / INFO)
    version = isinstance(values, dict) and values.get("format_version")
    refuse_newer(folder / INFO, "transcriber", version, FORMAT_VERSION)
    return TranscriberInfo.parse(values, folder / INFO)

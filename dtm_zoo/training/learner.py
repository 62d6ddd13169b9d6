"""One training step: the discriminator first, then the codec, then tau."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from dtm_zoo.codecs.base import PRECISIONS
from dtm_zoo.codecs.dtm import ENCODER_PARTS, DTMCodec
from dtm_zoo.codecs.network import Reconstruction
from dtm_zoo.nn.mel import MultiScaleMel
from dtm_zoo.nn.transformer import Block
from dtm_zoo.training import losses
from dtm_zoo.training.config import Recipe
from dtm_zoo.training.controller import TauController
from dtm_zoo.training.discriminators import Discriminators
from dtm_zoo.training.masks import training_masks
from dtm_zoo.training.optimizers import Optimizers
from dtm_zoo.training.perceptual import PerceptualLosses


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 where the hardware has it; emulated, it is slower than float32."""
    if name != "auto":
        return PRECISIONS[name]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


class Learner:
    def __init__(
        self,
        recipe: Recipe,
        codec: DTMCodec,
        discriminators: Discriminators | None,
        accelerator: Accelerator,
    ) -> None:
        self.recipe, self.accelerator = recipe, accelerator
        self.codec, self.discriminators = codec.train(), discriminators
        device, model, optimizer = accelerator.device, recipe.model, recipe.optimizer
        self.precision = choose_precision(recipe.train.precision, device)
        masked = 1 - model.keep_ratio
        self.controller = TauController(target=masked, smoothed=masked, tau=codec.tau)
        self.mel = MultiScaleMel(model.sample_rate).to(device)
        self.perceptual = PerceptualLosses(codec.stem.stft.bins, model.hop, model.sample_rate)
        self.perceptual.to(device)
        for part in ENCODER_PARTS if recipe.train.freeze_encoder else ():
            getattr(codec, part).requires_grad_(False)
        if recipe.train.compile:
            torch._dynamo.config.recompile_limit = 64
            for module in [*codec.modules(), self.perceptual]:
                if isinstance(module, Block | PerceptualLosses):
                    module.compile()

        self.shared_codec = accelerator.prepare(codec)
        self.optimizers = {"codec": Optimizers(codec, optimizer, optimizer.lr, self.precision)}
        if discriminators is not None:
            self.shared_discriminators = accelerator.prepare(discriminators)
            self.optimizers["discriminator"] = Optimizers(
                discriminators, optimizer, optimizer.discriminator_lr, self.precision
            )

    def _autocast(self) -> torch.autocast:
        reduced = self.precision != torch.float32
        return torch.autocast(
            self.accelerator.device.type, self.precision if reduced else None, reduced
        )

    def _accumulating(self, network: nn.Module, part: int) -> AbstractContextManager[None]:
        last = part == self.recipe.train.accumulation - 1
        return nullcontext() if last else self.accelerator.no_sync(network)

    def _backward(self, network: str, loss: Tensor) -> None:
        # The factor makes a non-finite loss show in the gradients, which all processes share.
        loss = loss * (1 + 0 * loss.detach()) / self.recipe.train.accumulation
        self.optimizers[network].scaler.scale(loss).backward()

    def _reconstruct(
        self, network: nn.Module, wave: Tensor, step: int, rows: range, synthesize: bool
    ) -> Reconstruction:
        select = partial(training_masks, self.codec, self.recipe.train, step, rows)
        with self._autocast():
            return network(wave, select, synthesize)

    def _losses(self, wave: Tensor, made: Reconstruction, adversarial: bool) -> dict[str, Tensor]:
        weights, found = self.recipe.loss, {"quantizer": made.quantizer_loss}
        if weights.mel:
            found["mel"] = self.mel(made.wave, wave)
        if weights.uses_spectrum:
            stft = self.codec.stem.stft
            spectrum = stft(wave)
            power = spectrum.real.square() + spectrum.imag.square()
            log_magnitude = made.spectrum.log_magnitude
            if made.spectrum.phase is not None:  # What is heard depends on the phase too.
                log_magnitude = (stft(made.wave).abs() + 1e-7).log()
            found |= self.perceptual(log_magnitude, power)
        if adversarial:
            assert self.discriminators is not None
            self.discriminators.requires_grad_(False)
            with self._autocast():
                real, fake = self.discriminators(wave, made.wave)
            self.discriminators.requires_grad_(True)
            found["adversarial"] = losses.adversarial_loss(fake)
            found["feature_matching"] = losses.feature_matching_loss(real, fake)
        return found

    def step(self, batch: Tensor, rows: range, step: int, scale: float) -> dict[str, float]:
        """Learn from this process's crops [batch, samples]; returns means over all processes."""
        weights, parts = self.recipe.loss, self.recipe.train.accumulation
        size = len(rows) // parts
        micro = [(batch[i : i + size], step, rows[i : i + size]) for i in range(0, len(rows), size)]
        adversarial = weights.uses_discriminator and step >= self.recipe.discriminator.start_step
        synthesize = adversarial or bool(weights.mel) or self.recipe.model.spectrum == "complex"
        totals: dict[str, Tensor] = {}

        def record(name: str, value: Tensor) -> None:
            totals[name] = totals.get(name, 0) + value.detach().float().to(batch.device) / parts

        self.codec.tau, kept = self.controller.tau, None
        if adversarial:
            for part, crops in enumerate(micro):
                if parts == 1:  # One pass of the codec then serves both updates.
                    made = kept = self._reconstruct(self.shared_codec, *crops, True)
                else:
                    with torch.no_grad():
                        made = self._reconstruct(self.codec, *crops, True)
                assert made.wave is not None
                with self._accumulating(self.shared_discriminators, part):
                    with self._autocast():
                        real, fake = self.shared_discriminators(crops[0], made.wave.detach())
                    loss = losses.discriminator_loss(real, fake)
                    self._backward("discriminator", loss)
                record("discriminator", loss)
            self.optimizers["discriminator"].step(scale)

        for part, crops in enumerate(micro):
            with self._accumulating(self.shared_codec, part):
                made = kept or self._reconstruct(self.shared_codec, *crops, synthesize)
                found = self._losses(crops[0], made, adversarial)
                loss = torch.stack([getattr(weights, k) * v for k, v in found.items()]).sum()
                self._backward("codec", loss)
            masked = 1 - self.codec.select(made.distances).mean()
            for name, value in (found | {"loss": loss, "masked": torch.tensor(masked)}).items():
                record(name, value)
        updated = self.optimizers["codec"].step(scale)

        pooled = self.accelerator.reduce(torch.stack(list(totals.values())), "sum")
        means = dict(zip(totals, (pooled / self.accelerator.num_processes).tolist(), strict=True))
        if updated and not self.recipe.model.stride:
            self.controller.update(means["masked"])
        self.codec.tau = self.controller.tau
        return means | {"tau": self.controller.tau, "skipped": float(not updated)}

    def state_dict(self) -> dict[str, Any]:
        return {
            "codec": self.codec.state_dict(),
            "discriminator": self.discriminators.state_dict() if self.discriminators else None,
            "optimizers": {name: part.state_dict() for name, part in self.optimizers.items()},
            "controller": asdict(self.controller),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.codec.load_state_dict(state["codec"])
        if self.discriminators:
            self.discriminators.load_state_dict(state["discriminator"])
        for name, part in self.optimizers.items():
            part.load_state_dict(state["optimizers"][name])
        self.controller = TauController(**state["controller"])
        self.codec.tau = self.controller.tau

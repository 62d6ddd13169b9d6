"""One training step: the discriminator first, then the codec, then tau."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.nn.mel import MultiScaleMel
from dtm_zoo.nn.precision import autocast, choose_precision
from dtm_zoo.nn.stft import STFT
from dtm_zoo.nn.transformer import Block
from dtm_zoo.training import losses
from dtm_zoo.training.config import Recipe
from dtm_zoo.training.controller import TauController
from dtm_zoo.training.discriminators import Discriminators
from dtm_zoo.training.optimizers import Optimizers
from dtm_zoo.training.perceptual import PerceptualLosses
from dtm_zoo.training.teacher import TeacherLoss
from dtm_zoo.training.trainees import Made, Trainee


class Learner:
    def __init__(
        self,
        recipe: Recipe,
        trainee: Trainee,
        discriminators: Discriminators | None,
        accelerator: Accelerator,
    ) -> None:
        self.recipe, self.accelerator, self.trainee = recipe, accelerator, trainee
        self.codec, self.discriminators = trainee.codec.train(), discriminators
        codec, device, model, optimizer = (
            self.codec,
            accelerator.device,
            recipe.model,
            recipe.optimizer,
        )
        self.precision = choose_precision(recipe.train.precision, device)
        masked, tau = 1 - model.keep_ratio, codec.tau if isinstance(codec, DTMCodec) else 1.0
        self.controller = TauController(target=masked, smoothed=masked, tau=tau)
        self.mel, self.stft = MultiScaleMel(codec.sample_rate), STFT(model.n_fft, model.hop)
        self.perceptual = PerceptualLosses(self.stft.bins, model.hop, codec.sample_rate)
        for module in (self.mel, self.stft, self.perceptual):
            module.to(device)
        self.teacher = None
        if recipe.loss.teacher:
            self.teacher = TeacherLoss(
                recipe.teacher, self.stft.bins, model.hop, codec.sample_rate
            ).to(device)
        if recipe.train.compile:
            torch._dynamo.config.recompile_limit = 64
            for block in [*codec.modules(), self.perceptual]:
                if isinstance(block, Block | PerceptualLosses):
                    block.compile()

        self.shared_codec = accelerator.prepare(codec)
        self.optimizers = {"codec": Optimizers(codec, optimizer, optimizer.lr, self.precision)}
        if discriminators is not None:
            self.shared_discriminators = accelerator.prepare(discriminators)
            self.optimizers["discriminator"] = Optimizers(
                discriminators, optimizer, optimizer.discriminator_lr, self.precision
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
    ) -> Made:
        with autocast(self.accelerator.device, self.precision):
            return self.trainee.reconstruct(
                network, wave, step, rows, self.controller.tau, synthesize
            )

    def _losses(self, wave: Tensor, made: Made, adversarial: bool) -> dict[str, Tensor]:
        weights, found = self.recipe.loss, {"quantizer": made.quantizer_loss}
        if weights.mel:
            found["mel"] = self.mel(made.wave, wave)
        if weights.uses_spectrum:
            spectrum, log_magnitude = self.stft(wave), made.log_magnitude
            if log_magnitude is None or self.recipe.train.synthesize:
                log_magnitude = (self.stft(made.wave).abs() + 1e-7).log()
            power = spectrum.real.square() + spectrum.imag.square()
            found |= self.perceptual(log_magnitude, power)
            if self.teacher:
                found["teacher"] = self.teacher(log_magnitude, power)
        if adversarial:
            assert self.discriminators is not None
            self.discriminators.requires_grad_(False)
            with autocast(self.accelerator.device, self.precision):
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
        synthesize = adversarial or bool(weights.mel) or self.recipe.train.synthesize
        totals: dict[str, Tensor] = {}

        def record(name: str, value: Tensor) -> None:
            totals[name] = totals.get(name, 0) + value.detach().float().to(batch.device) / parts

        kept = None
        if adversarial:
            for part, crops in enumerate(micro):
                if parts == 1:  # One pass of the codec then serves both updates.
                    made = kept = self._reconstruct(self.shared_codec, *crops, True)
                else:
                    with torch.no_grad():
                        made = self._reconstruct(self.codec, *crops, True)
                assert made.wave is not None
                with self._accumulating(self.shared_discriminators, part):
                    with autocast(self.accelerator.device, self.precision):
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
            if made.masked is not None:
                found["masked"] = torch.tensor(made.masked)
            for name, value in (found | {"loss": loss}).items():
                record(name, value)
        updated = self.optimizers["codec"].step(scale)

        pooled = self.accelerator.reduce(torch.stack(list(totals.values())), "sum")
        means = dict(zip(totals, (pooled / self.accelerator.num_processes).tolist(), strict=True))
        if "masked" in means:
            if updated and not self.recipe.train.freeze_encoder:
                self.controller.update(means["masked"])
            means["tau"] = self.controller.tau
        return means | {"skipped": float(not updated)}

    def state_dict(self) -> dict[str, Any]:
        return {
            "codec": self.trainee.weights.state_dict(),
            "discriminator": self.discriminators.state_dict() if self.discriminators else None,
            "optimizers": {name: part.state_dict() for name, part in self.optimizers.items()},
            "controller": asdict(self.controller),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trainee.weights.load_state_dict(state["codec"])
        if self.discriminators:
            self.discriminators.load_state_dict(state["discriminator"])
        for name, part in self.optimizers.items():
            part.load_state_dict(state["optimizers"][name])
        self.controller = TauController(**state["controller"])

"""One training step: the discriminator first, then the codec, then tau."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from dtm_zoo.codecs.dtm.codec import DTMCodec
from dtm_zoo.nn.precision import autocast, choose_precision
from dtm_zoo.nn.source_filter import Mixer
from dtm_zoo.nn.transformer import Attention, FeedForward
from dtm_zoo.training.config import Recipe
from dtm_zoo.training.controller import TauController
from dtm_zoo.training.crops import Batch
from dtm_zoo.training.discriminators import Discriminators, Verdict, least_squares
from dtm_zoo.training.losses import LOSSES, Comparison
from dtm_zoo.training.optimizers import Optimizers
from dtm_zoo.training.trainees import Output, Trainee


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
        self.loss_modules: dict[Any, nn.Module] = {}
        for module in codec.modules() if recipe.train.compile else ():
            if isinstance(module, Attention | FeedForward | Mixer):
                module.compile(dynamic=not isinstance(module, Mixer))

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
    ) -> Output:
        with autocast(self.accelerator.device, self.precision):
            return self.trainee.reconstruct(
                network, wave, step, rows, self.controller.tau, synthesize
            )

    def _judge(self, target: Tensor, wave: Tensor) -> Verdict:
        """The discriminators' verdict, with a gradient for `wave` alone."""
        assert self.discriminators is not None
        self.discriminators.requires_grad_(False)
        with autocast(self.accelerator.device, self.precision):
            (verdict,) = self.discriminators(target, wave)
        self.discriminators.requires_grad_(True)
        return verdict

    def step(self, batch: Batch, rows: range, step: int, scale: float) -> dict[str, float]:
        """Learn from this process's crops; returns means over all processes."""
        recipe, parts = self.recipe, self.recipe.train.accumulation
        size = len(rows) // parts
        shares = [slice(first, first + size) for first in range(0, len(rows), size)]
        waves = batch.waves.to(self.accelerator.device, non_blocking=True)
        micro = [(waves[share], step, rows[share]) for share in shares]
        adversarial = recipe.loss.uses_discriminator and step >= recipe.discriminator.start_step
        weights = {
            k: v for k, v in recipe.loss.root.items() if adversarial or not LOSSES[k].adversarial
        }
        synthesize = recipe.train.synthesize or any(LOSSES[name].needs_wave for name in weights)
        totals: dict[str, Tensor] = {}

        def record(name: str, value: Tensor) -> None:
            totals[name] = totals.get(name, 0) + value.detach().float().to(waves.device) / parts

        kept = None
        if adversarial:
            for part, crops in enumerate(micro):
                if parts == 1:  # One pass of the codec then serves both updates.
                    made = kept = self._reconstruct(self.shared_codec, *crops, True)
                else:
                    with torch.no_grad():
                        made = self._reconstruct(self.codec, *crops, True)
                wave = crops[0]
                assert made.wave is not None
                with self._accumulating(self.shared_discriminators, part):
                    with autocast(self.accelerator.device, self.precision):
                        real, fake = self.shared_discriminators(wave, wave, made.wave.detach())
                    loss = least_squares(real, 1) + least_squares(fake, 0)
                    self._backward("discriminator", loss)
                record("discriminator", loss)
            self.optimizers["discriminator"].step(scale)

        for part, crops in enumerate(micro):
            with self._accumulating(self.shared_codec, part):
                made = kept or self._reconstruct(self.shared_codec, *crops, synthesize)
                wave, rate = crops[0], self.codec.sample_rate
                judge, said = partial(self._judge, wave), batch.transcripts[shares[part]]
                compared = Comparison(wave, made, rate, recipe, judge, self.loss_modules, said)
                found = {name: LOSSES[name].function(compared) for name in weights}
                # The quantizer's weights must get a gradient, if only of 0, in every process.
                loss = sum((weights[k] * v for k, v in found.items()), 0 * made.quantizer_loss)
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

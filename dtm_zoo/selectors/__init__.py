"""Selectors turn features [frames, dim] into span starts. They know no model."""

from dtm_zoo.selectors.frames import Frames
from dtm_zoo.selectors.registry import calibrate, list_selectors, register_selector, select

__all__ = ["Frames", "calibrate", "list_selectors", "register_selector", "select"]

"""Gymnasium wrappers that carry the cost through, in `info["cost"]` or as the third of six values."""

from lit_saferl.wrappers.action_mask import ActionMaskToInfo
from lit_saferl.wrappers.auto_reset import AutoReset
from lit_saferl.wrappers.flatten import FlattenObservation
from lit_saferl.wrappers.frame_skip import FrameSkip
from lit_saferl.wrappers.observation import AppendStepCount, DuplicateObservation, ScalarToVector
from lit_saferl.wrappers.record_gif import RecordGif
from lit_saferl.wrappers.step_api import StepAPI, convert_step
from lit_saferl.wrappers.vector_step_api import VectorStepAPI

__all__ = [
    "ActionMaskToInfo",
    "AppendStepCount",
    "AutoReset",
    "DuplicateObservation",
    "FlattenObservation",
    "FrameSkip",
    "RecordGif",
    "ScalarToVector",
    "StepAPI",
    "VectorStepAPI",
    "convert_step",
]

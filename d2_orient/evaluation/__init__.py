"""Scoring detections, and drawing them."""

from .evaluator import RotatedDetectionEvaluator

__all__ = ["RotatedDetectionEvaluator"]

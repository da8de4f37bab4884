"""Focal terms with an exponent of 2, from logits and before any weight."""

from torch import Tensor
from torch.nn import functional


def negative_terms(logits: Tensor) -> Tensor:
    """The loss of entries that should score 0."""
    return logits.sigmoid().square() * functional.softplus(logits)


def quality_focal_terms(logits: Tensor, target: Tensor) -> Tensor:
    """The loss of entries that should score `target`, anywhere from 0 to 1."""
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return (target - logits.sigmoid()).square() * entropy

"""Keeping a model from predicting with weights that are random or that mean something else."""

from collections.abc import Iterable

from ..errors import WeightsError


class WeightsGuard:
    """Detectron2's checkpointer only warns of tensors that do not fit, and leaves them random.

    That suits fine-tuning, so loading never fails. Predicting does, until the model has trained.
    """

    def __init__(self, misfit: str = "") -> None:
        """`misfit` says how the weights that will be loaded differ from the model."""
        self.misfit = misfit
        self._random: set[str] | None = None  # names of tensors; None until any are loaded

    def loaded(self, missing: Iterable[str]) -> None:
        """Note that all tensors but these have been loaded."""
        left = {name for name in missing if not name.endswith(_NEVER_TRAINED)}
        self._random = left if self._random is None else self._random & left

    def trust(self) -> None:
        """Take the weights as they are, as after a step of training."""
        self.misfit, self._random = "", set()

    def check_fit(self) -> None:
        """Refuse weights of other classes or of another model."""
        if self.misfit:
            raise WeightsError(self.misfit)

    def check(self) -> None:
        """Refuse also a model that has any random tensor."""
        self.check_fit()
        if self._random is None:
            raise WeightsError(
                "the model has no trained weights: set MODEL.WEIGHTS to a checkpoint"
            )
        if self._random:
            raise WeightsError(
                f"these weights are for other classes or another model: {len(self._random)} "
                f"tensors do not fit, such as {min(self._random)}"
            )


_NEVER_TRAINED = ("pixel_mean", "pixel_std", "num_batches_tracked")

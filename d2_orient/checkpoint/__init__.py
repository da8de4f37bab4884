"""The stored form of a model: plain values and tensors that load with ``weights_only=True``.

====================  ============================================================
``format_version``    2
``model``             the flat dict of tensors used for prediction
``config``            the keys that describe the network, its input and its search
``own_keys``          the numbers under keys that the user has added to the config
``classes``           class names, in the order of ``pred_classes``
``bands``             names of the input bands
``pixel_mean``, ...   the normalisation, with ``pixel_std``, one value a band
``score_threshold``   the score with the best F1 on validation, if it was measured
``class_thresholds``  the same for each class, or 0 where it had too few objects
``score``             the AP50 on validation; only in ``model_best.pth``
``iteration``         the last finished step, counted from 0
``trainer``           what resuming needs; absent from ``model_best.pth``
====================  ============================================================
"""

from .migrations import DESCRIPTION, FORMAT_VERSION, Checkpoint, migrated
from .storing import peek, read, write

__all__ = ["DESCRIPTION", "FORMAT_VERSION", "Checkpoint", "migrated", "peek", "read", "write"]

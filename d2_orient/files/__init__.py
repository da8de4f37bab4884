"""Writing files so that nobody sees half of one, and so that no output destroys another's work.

What a user asked for goes through `writing` or `writing_folder`, after `prepare` or
`prepare_folder` has refused it early. Caches and checkpoints need only `replacing`.
"""

from .names import hidden_beside, safe_name
from .ownership import Record, is_own_output
from .protection import (
    OutputError,
    explaining_failure,
    may_overwrite,
    may_replace,
    overwriting,
    prepare,
    prepare_folder,
    write_json,
    write_output,
    writing,
    writing_folder,
)
from .seals import BLANK_SEAL, PNG_KEYWORD
from .staging import remove_leftovers, replacing

__all__ = [
    "BLANK_SEAL",
    "PNG_KEYWORD",
    "OutputError",
    "Record",
    "explaining_failure",
    "hidden_beside",
    "is_own_output",
    "may_overwrite",
    "may_replace",
    "overwriting",
    "prepare",
    "prepare_folder",
    "remove_leftovers",
    "replacing",
    "safe_name",
    "write_json",
    "write_output",
    "writing",
    "writing_folder",
]

"""Rasters that GDAL reads from a URL or through one of its ``/vsi`` file systems."""

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

_ADDRESS = re.compile(r"(https?|s3|gs|az)://|/vsi[a-z0-9_]+[/?]", re.I)
_SIGNED = re.compile(r"\?.*|(?<=//)[^/@]*@")  # a query, or a user and password

if TYPE_CHECKING:
    _Concrete = Path
else:
    _Concrete = type(Path())  # before Python 3.12, only that can be subclassed


class RemotePath(_Concrete):
    """It stands where a file's path does. It prints without any query or password."""

    address = ""  # as it was given

    @classmethod
    def of(cls, address: str) -> "RemotePath":
        """That of an address."""
        path = cls(_SIGNED.sub("", address))
        path.address = address
        return path

    def __str__(self) -> str:
        shown = _SIGNED.sub("", self.address) or super().__str__()
        if "?" in self.address:  # which may be all that tells two rasters apart
            shown += f"#{hashlib.sha256(self.address.encode()).hexdigest()[:6]}"
        return shown

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemotePath) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return RemotePath.of, (self.address,)

    def resolve(self, strict: bool = False) -> "RemotePath":
        """Itself."""
        return self

    def without_secrets(self, message: object) -> str:
        """A message that may quote the address."""
        text = str(message)
        for secret in _SIGNED.findall(self.address):
            text = text.replace(secret, "")
        return text


def is_address(given: object) -> bool:
    """Whether an input is for GDAL and not a file's path."""
    return isinstance(given, str) and _ADDRESS.match(given) is not None

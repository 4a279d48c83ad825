"""Feed a trainer from Shardwise outputs, in memory that does not grow with the data."""

from ..infra.errors import InputError
from .denoising import Denoising
from .mixture import Batch, Mixture
from .packed import Packed
from .records import Records
from .tokens import Tokens, Windows

__all__ = ["Batch", "Denoising", "InputError", "Mixture", "Packed", "Records", "Tokens", "Windows"]

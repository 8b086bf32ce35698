"""Checked maximum-likelihood fits from a YAML file, through PyMC."""

from typing import TYPE_CHECKING

from pmle.api import build_model, compare, experiment, fit, load, rerun
from pmle.errors import PmleError
from pmle.fitted import Fit

if TYPE_CHECKING:
    from pmle.backend.registration import register_family
    from pmle.config import Config

__version__ = "0.1.0"
__all__ = [
    "Config",
    "Fit",
    "PmleError",
    "build_model",
    "compare",
    "experiment",
    "fit",
    "load",
    "register_family",
    "rerun",
]


def __getattr__(name: str) -> object:
    if name == "Config":  # building the schema takes a tenth of a second
        from pmle.config import Config

        return Config
    if name == "register_family":  # it imports PyMC
        from pmle.backend.registration import register_family

        return register_family
    raise AttributeError(f"module 'pmle' has no attribute '{name}'")

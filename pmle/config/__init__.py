"""YAML or a dict -> a validated `Config`."""

from pmle.config.load import load_config
from pmle.config.schema import Config

__all__ = ["Config", "load_config"]

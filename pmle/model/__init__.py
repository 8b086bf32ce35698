"""The model that a config declares, with every default and label settled. It imports no PyMC."""

from pmle.model.model import Model

__all__ = ["Model"]

"""The model that a config declares, with every default and label settled. No data, no PyMC."""

from pmle.model.gaussian import GaussianSpec
from pmle.model.general import GeneralSpec

Model = GeneralSpec | GaussianSpec

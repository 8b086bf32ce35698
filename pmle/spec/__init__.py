"""The model that a config declares, with every default and label settled. No data, no PyMC."""

from pmle.spec.gaussian import GaussianSpec
from pmle.spec.general import GeneralSpec

Spec = GeneralSpec | GaussianSpec

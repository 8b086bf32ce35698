"""A config's model, rows and objective, before any fitting."""

from models import family

from pmle.backend.objective import objective_for
from pmle.config import load_config
from pmle.fitting import prepare
from pmle.parallel.workers import Workers


def models_and_rows(models, table, data=None):
    config = load_config({"model": models, "data": data or {}})
    observations = prepare.read(config, table, Workers())
    found = [candidate.model for candidate in prepare.candidates(config, observations)]
    return found, observations.dataset.sample


def objective_and_rows(model, table, data=None):
    model = family(model) if isinstance(model, str) else model
    (declared,), rows = models_and_rows(model, table, data)
    return objective_for(declared, rows), rows

"""Short ways to write configs, and to read results."""

import json
from pathlib import Path

import numpy as np

import pmle

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / "configs"
FAITHFUL = np.loadtxt(CONFIGS / "data" / "faithful.csv", delimiter=",", skiprows=1)


def family(name, truncated=None, **parameters):
    return {"family": name, "parameters": parameters, "truncated": truncated}


def gaussians(count, covariance="full", **parameters):
    return family("gaussian_mixture", **parameters) | {
        "components": count,
        "covariance": covariance,
    }


def mixture(*components, **parameters):
    parts = [{"family": part} if isinstance(part, str) else part for part in components]
    parts = [{key: part[key] for key in part if key != "truncated"} for part in parts]
    return family("mixture", **parameters) | {"components": parts}


def fit(model, table, **sections):
    model = family(model) if isinstance(model, str) else model
    return pmle.fit({"model": model, **sections}, table)


def column(result, name="estimate"):
    return np.array([own[name] for own in result.parameters.values()], float)


def codes(result):
    return [finding["code"] for finding in result.findings]


def said(result):
    return " ".join(finding["message"] for finding in result.findings)


def numeric_hessian(function, at, steps):
    shifts = np.diag(steps)
    corners = ((1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1))
    rows = [
        [sum(s * function(at + i * a + j * b) for i, j, s in corners) for b in shifts]
        for a in shifts
    ]
    return np.array(rows) / (4 * np.outer(steps, steps))


def drop_checksums(run):
    """Makes a run like the first ones, whose manifest has none."""
    manifest = json.loads((run / "manifest.json").read_text())
    del manifest["checksums"]
    (run / "manifest.json").write_text(json.dumps(manifest))

"""One small example of every kind of model."""

import numpy as np
import pytest
from models import FAITHFUL, family, fit, gaussians, mixture

RNG = np.random.default_rng(7)
X, Z = RNG.normal(size=(2, 120))
TWO = Z + 5 * (np.arange(120) % 3 == 0)
LIFE = 2 * RNG.weibull(1.5, 120)
LINE = family("normal", mu={"formula": "x"})
KINDS = {
    "weighted counts": (
        "poisson",
        {"y": [0, 1, 2, 3, 5], "n": [30, 40, 20, 8, 2]},
        {"weights": "n"},
    ),
    "kink": ("laplace", {"y": Z[:119]}, {}),
    "edge": ("negative_binomial", {"y": RNG.binomial(8, 0.5, 120)}, {}),
    "bound": (family("normal", sigma={"bounds": [2, 9]}), {"y": Z}, {}),
    "rates": (
        family("poisson", mu={"formula": "x + arm", "offset": "log(t)"}),
        {
            "y": RNG.poisson(LIFE * np.exp(X / 2)),
            "x": X,
            "arm": np.where(Z > 0, "a", "b"),
            "t": LIFE,
        },
        {},
    ),
    "median regression": (family("laplace", mu={"formula": "x"}), {"y": X + Z, "x": X}, {}),
    "censored": (
        family("gamma", beta={"formula": "x"}),
        {"y": np.minimum(LIFE, 3), "seen": LIFE < 3, "x": X},
        {"event": "seen"},
    ),
    "intervals": (
        "log_normal",
        {"a": np.floor(LIFE), "b": np.where(LIFE < 3, np.ceil(LIFE), np.nan)},
        {"observed": {"lower": "a", "upper": "b"}},
    ),
    "truncated": (family("normal", truncated={"lower": -1}), {"y": Z[Z > -1]}, {}),
    "one column": (gaussians(2, "tied", w={"fixed": [1 / 3, 2 / 3]}), {"y": TWO}, {}),
    "full": (
        gaussians(2),
        {"a": FAITHFUL[:90, 0], "b": FAITHFUL[:90, 1]},
        {"observed": ["a", "b"]},
    ),
    "spherical": (gaussians(2, "spherical"), {"a": TWO, "b": X}, {"observed": ["a", "b"]}),
    "unlike parts": (mixture("logistic", "normal"), {"y": TWO}, {}),
    "censored mixture": (
        gaussians(2, "tied"),
        {"y": np.minimum(TWO, 5.5), "seen": TWO < 5.5},
        {"event": "seen"},
    ),
    "mixed lines": (mixture(LINE, LINE), {"y": 2 * TWO + X, "x": X}, {}),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def fitted(kind, **sections):
    model, table, data = KINDS[kind]
    return fit(model, table, data=data, **sections)

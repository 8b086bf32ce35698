"""How often the tests of terms reject at the 5% level when the term has no effect. Seeded.

Run it as `python -m benchmarks.terms`, with the names of any families to run alone.
"""

import sys

import numpy as np
import pandas as pd
from scipy import special

import pmle

REPLICATES = 500
FORMULA = "x + z + g"  # only x has an effect; g has three levels
# By family: the parameter with the formula, sample sizes, and a draw given x.
STUDIES = {
    "poisson": ("mu", (30,), lambda rng, x: rng.poisson(np.exp(1 + x / 2))),
    "bernoulli": ("p", (50, 200), lambda rng, x: rng.binomial(1, special.expit(x / 2))),
    "negative_binomial": (
        "mu",
        (30, 100),
        lambda rng, x: rng.negative_binomial(2, 2 / (2 + np.exp(1.5 + x / 2))),
    ),
    "normal": ("mu", (15,), lambda rng, x: rng.normal(x)),
    "laplace": ("mu", (50, 200), lambda rng, x: rng.normal(x, np.exp(x / 3))),
}


def rejections(family, n):
    parameter, _, draw = STUDIES[family]
    rng = np.random.default_rng(n)
    x, z = rng.normal(size=(2, REPLICATES * n))
    rows = pd.DataFrame({"y": draw(rng, x), "x": x, "z": z, "g": np.resize(list("abc"), len(x))})
    config = {
        "data": {"observed": "y", "group_by": "replicate"},
        "model": {"family": family, "parameters": {parameter: {"formula": FORMULA}}},
        # A profile would change no test of a term, and only take time.
        "uncertainty": {"terms": True, "intervals": "auto" if family == "laplace" else "wald"},
    }
    fit = pmle.fit(config, rows.assign(replicate=np.arange(len(x)) // n))
    fits = [own for own in fit.groups.values() if own.terms]
    z_label, g_label = f"{parameter}[z]", f"{parameter}[g]"
    p_values = [
        [
            own.terms[z_label]["p_value"],
            own.terms[g_label]["p_value"],
            own.parameters[z_label]["p_value"],
        ]
        for own in fits
    ]
    return REPLICATES - len(fits), 100 * np.mean(np.array(p_values) < 0.05, 0)


if __name__ == "__main__":
    print("| Family | n | Failed | Term, 1 df | Term, 2 df | Coefficient, Wald |")
    print("|---|--:|--:|--:|--:|--:|")
    for family in sys.argv[1:] or STUDIES:
        for n in STUDIES[family][1]:
            failed, rates = rejections(family, n)
            cells = " | ".join(f"{rate:.1f}" for rate in rates)
            print(f"| `{family}` | {n} | {failed} | {cells} |", flush=True)

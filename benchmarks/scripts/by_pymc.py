"""Old Faithful as a user would write it in PyMC, with good starting values."""

import sys

import numpy as np
import pandas as pd
import pymc as pm

y = pd.read_csv(sys.argv[1]).to_numpy(float)
with pm.Model():
    w = pm.Dirichlet("w", np.ones(2))
    mu = pm.Flat("mu", shape=(2, 2), initval=np.quantile(y, [0.2, 0.8], axis=0))
    parts = []
    for k in range(2):
        packed = pm.Flat(f"log_cholesky{k}", shape=3)
        factor = pm.expand_packed_triangular(
            2, pm.math.stack([pm.math.exp(packed[0]), packed[1], 6 * pm.math.exp(packed[2])])
        )
        parts.append(pm.MvNormal.dist(mu[k], chol=factor))
    pm.Mixture("y", w, parts, observed=y)
    print(-pm.find_MAP(progressbar=False, return_raw=True)[1].fun)

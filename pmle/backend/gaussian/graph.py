"""Normal components in PyMC, for rows whose empty cells are NaN."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pmle.arrays import Tensor


def incomplete_normals(mu: Tensor, cov: Tensor, correlated: bool) -> Tensor:
    """`pm.MvNormal`, whose density is the marginal one of the seen cells. Draws are whole rows."""
    return pm.CustomDist.dist(
        mu,
        cov,
        dist=_whole_rows,
        logp=_correlated if correlated else _independent,
        signature="(d),(d,d)->(d)",
        class_name="IncompleteMvNormal",
    )


def _whole_rows(mu: Tensor, cov: Tensor, size: Tensor) -> Tensor:
    return pm.MvNormal.dist(mu, cov, size=size)


def _correlated(y: Tensor, mu: Tensor, cov: Tensor) -> Tensor:
    """Each gap becomes an independent standard normal at 0, whose density is then divided out."""
    seen = ~pt.isnan(y)
    own = pt.switch(seen[..., None] & seen[..., None, :], cov, pt.eye(y.shape[-1], dtype="float64"))
    padded = pm.logp(pm.MvNormal.dist(mu * seen, own), pt.switch(seen, y, 0.0))
    return padded + (~seen).sum(-1) * np.log(2 * np.pi) / 2


def _independent(y: Tensor, mu: Tensor, cov: Tensor) -> Tensor:
    seen, sigma = ~pt.isnan(y), pt.sqrt(pt.diagonal(cov, axis1=-2, axis2=-1))
    return (pm.logp(pm.Normal.dist(mu, sigma), pt.switch(seen, y, 0.0)) * seen).sum(-1)

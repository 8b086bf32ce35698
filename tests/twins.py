"""Each family's twin in SciPy, with parameter values to draw from."""

import numpy as np
from models import column, family, numeric_hessian
from pytest import approx
from scipy import integrate, special, stats

from pmle.families import FAMILIES


class Inflated:
    def __init__(self, psi, base):
        self.psi, self.base = psi, base

    def logpmf(self, y):
        return np.log((1 - self.psi) * (y == 0) + self.psi * self.base.pmf(y))

    def sf(self, y):
        return np.where(y < 0, 1, self.psi * self.base.sf(y))

    def cdf(self, y):
        return 1 - self.sf(y)

    def rvs(self, size, random_state):
        return self.base.rvs(size, random_state=random_state) * (
            random_state.random(size) < self.psi
        )

    def mean(self):
        return self.psi * self.base.mean()

    def var(self):
        return self.psi * self.base.moment(2) - self.mean() ** 2


class Hurdle(Inflated):
    def __init__(self, psi, base):
        self.chance, self.psi, self.base = psi, psi / base.sf(0), base

    def logpmf(self, y):
        density = getattr(self.base, "logpmf", None) or self.base.logpdf
        return np.where(y == 0, np.log(1 - self.chance), np.log(self.psi) + density(y))

    logpdf = logpmf

    def rvs(self, size, random_state):
        positive = self.base.isf(random_state.random(size) * self.base.sf(0))
        return positive * (random_state.random(size) < self.chance)


class Mapped:
    """The distribution of inverse(X), for an increasing map of shares."""

    def __init__(self, base, forward, inverse, slope):
        self.base, self.forward, self.inverse, self.slope = base, forward, inverse, slope

    def logpdf(self, y):
        return self.base.logpdf(self.forward(y)) + np.log(self.slope(y))

    def cdf(self, y):
        return self.base.cdf(self.forward(y))

    def sf(self, y):
        return self.base.sf(self.forward(y))

    def rvs(self, size, random_state):
        return self.inverse(self.base.rvs(size, random_state=random_state))

    def mean(self):
        return self.base.expect(self.inverse)

    def var(self):
        return self.base.expect(lambda x: self.inverse(x) ** 2) - self.mean() ** 2


class DiscreteWeibull:
    """The whole part of a Weibull variable."""

    def __init__(self, q, beta):
        self.base = stats.weibull_min(beta, scale=(-np.log(q)) ** (-1 / beta))

    def logpmf(self, y):
        return np.log(self.base.sf(y) - self.base.sf(y + 1))

    def sf(self, y):
        return self.base.sf(y + 1)

    def cdf(self, y):
        return self.base.cdf(y + 1)

    def rvs(self, size, random_state):
        return np.floor(self.base.rvs(size, random_state=random_state))

    def mean(self):
        return self.sf(np.arange(10**5)).sum()

    def var(self):
        k = np.arange(10**5)
        return (2 * k + 1) @ self.sf(k) - self.mean() ** 2


class Angle:
    """A von Mises variable, cut open at ±π."""

    def __init__(self, mu, kappa):
        self.base = stats.vonmises(kappa, mu)
        self.logpdf = self.base.logpdf

    def cdf(self, y):
        return self.base.cdf(y) - self.base.cdf(-np.pi)

    def sf(self, y):
        return self.base.cdf(np.pi) - self.base.cdf(y)

    def rvs(self, size, random_state):
        return (self.base.rvs(size, random_state=random_state) + np.pi) % (2 * np.pi) - np.pi

    def mean(self):
        return integrate.quad(lambda y: y * self.base.pdf(y), -np.pi, np.pi)[0]

    def var(self):
        return (
            integrate.quad(lambda y: y**2 * self.base.pdf(y), -np.pi, np.pi)[0] - self.mean() ** 2
        )


def logit_normal(mu, sigma):
    return Mapped(stats.norm(mu, sigma), special.logit, special.expit, lambda y: 1 / (y * (1 - y)))


def kumaraswamy(a, b):
    return Mapped(
        stats.beta(1, b), lambda y: y**a, lambda x: x ** (1 / a), lambda y: a * y ** (a - 1)
    )


def nbinom(mu, alpha):
    return stats.nbinom(alpha, alpha / (alpha + mu))


SCIPY = {
    "normal": (stats.norm, (1.0, 2.0)),
    "laplace": (stats.laplace, (1.0, 2.0)),
    "exponential": (lambda lam: stats.expon(scale=1 / lam), (0.4,)),
    "gamma": (lambda alpha, beta: stats.gamma(alpha, scale=1 / beta), (2.5, 0.7)),
    "log_normal": (lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)), (0.5, 0.6)),
    "weibull": (lambda alpha, beta: stats.weibull_min(alpha, scale=beta), (1.7, 3.0)),
    "beta": (stats.beta, (2.0, 3.5)),
    "student_t": (stats.t, (4.5, 1.0, 2.0)),
    "logistic": (stats.logistic, (1.0, 2.0)),
    "gumbel": (stats.gumbel_r, (1.0, 2.0)),
    "cauchy": (stats.cauchy, (1.0, 2.0)),
    "asymmetric_laplace": (
        lambda k, mu, b: stats.laplace_asymmetric(k, mu, 1 / b),
        (1.5, 1.0, 0.5),
    ),
    "poisson": (stats.poisson, (3.2,)),
    "bernoulli": (stats.bernoulli, (0.3,)),
    "binomial": (stats.binom, (12, 0.3)),
    "negative_binomial": (nbinom, (4.0, 1.5)),
    "zero_inflated_poisson": (lambda psi, mu: Inflated(psi, stats.poisson(mu)), (0.7, 4.0)),
    "zero_inflated_negative_binomial": (lambda p, *nb: Inflated(p, nbinom(*nb)), (0.7, 6.0, 3.0)),
    "ex_gaussian": (lambda mu, s, nu: stats.exponnorm(nu / s, mu, s), (1.0, 2.0, 3.0)),
    "skew_normal": (lambda mu, sigma, alpha: stats.skewnorm(alpha, mu, sigma), (1.0, 2.0, -3.0)),
    "skew_student_t": (stats.jf_skew_t, (3.0, 1.5, 1.0, 2.0)),
    "half_normal": (lambda sigma: stats.halfnorm(scale=sigma), (2.0,)),
    "inverse_gamma": (lambda alpha, beta: stats.invgamma(alpha, scale=beta), (3.5, 2.0)),
    "wald": (lambda mu, lam: stats.invgauss(mu / lam, scale=lam), (2.0, 5.0)),
    "pareto": (lambda alpha, m: stats.pareto(alpha, scale=m), (2.5, 3.0)),
    "rice": (lambda nu, sigma: stats.rice(nu / sigma, scale=sigma), (4.0, 1.5)),
    "uniform": (lambda lower, upper: stats.uniform(lower, upper - lower), (-1.0, 3.0)),
    "von_mises": (Angle, (2.0, 1.5)),
    "logit_normal": (logit_normal, (-0.5, 0.8)),
    "kumaraswamy": (kumaraswamy, (2.0, 3.5)),
    "beta_binomial": (stats.betabinom, (12, 2.0, 3.5)),
    "geometric": (stats.geom, (0.2,)),
    "discrete_weibull": (DiscreteWeibull, (0.9, 1.3)),
    "zero_inflated_binomial": (lambda psi, *b: Inflated(psi, stats.binom(*b)), (0.7, 12, 0.3)),
    "hurdle_poisson": (lambda psi, mu: Hurdle(psi, stats.poisson(mu)), (0.7, 2.5)),
    "hurdle_negative_binomial": (lambda psi, *nb: Hurdle(psi, nbinom(*nb)), (0.7, 4.0, 2.0)),
    "hurdle_gamma": (lambda psi, a, b: Hurdle(psi, stats.gamma(a, scale=1 / b)), (0.7, 2.5, 0.7)),
    "hurdle_log_normal": (
        lambda psi, mu, sigma: Hurdle(psi, stats.lognorm(sigma, scale=np.exp(mu))),
        (0.7, 0.5, 0.6),
    ),
}


def declared(name, **more):
    return family(
        name, **({"n": {"fixed": 12}} if "n" in FAMILIES[name].parameters else {}), **more
    )


def drawn(name, rng, size=2000):
    make, truth = SCIPY[name]
    return make(*truth).rvs(size, random_state=rng).astype(float)


def log_density(name, values, y):
    frozen = SCIPY[name][0](*values)
    if name == "laplace":  # SciPy's own underflows
        frozen = stats.laplace_asymmetric(1, *values)
    return frozen.logpmf(y) if FAMILIES[name].support.whole else frozen.logpdf(y)


def assert_is_the_maximum(result, height, smooth=True, status="converged"):
    """`height` is an independent log-likelihood of all the parameters."""
    values, se = column(result), column(result, "se")
    free = ~np.isnan(se)

    def of_free(own):
        return height(np.place(whole := values.copy(), free, own) or whole)

    assert result.status == status
    assert result.log_likelihood == approx(height(values), rel=1e-9)
    for step in np.diag(se[free]) * 0.01:
        assert (
            max(of_free(values[free] + step), of_free(values[free] - step)) < height(values) + 1e-7
        )
    if smooth and free.any():
        hessian = numeric_hessian(of_free, values[free], se[free] * 0.004)
        assert se[free] == approx(np.sqrt(np.diag(np.linalg.inv(-hessian))), rel=2e-3)

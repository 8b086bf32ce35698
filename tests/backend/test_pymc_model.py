"""`build_model`, under PyMC's own tools."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest
from kinds import KINDS, X, Z, every_kind
from models import family, fit, gaussians, mixture
from pymc.initial_point import make_initial_point_fn
from pytensor.compile.mode import Mode
from pytest import approx
from scipy import stats
from twins import declared, drawn

import pmle
from pmle.families import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore:`find_MAP` will:FutureWarning")


@pytest.fixture(autouse=True)
def uncompiled():
    with pytensor.config.change_flags(cxx="", mode=Mode("py", "fast_compile")):
        yield


def built(model, table, data=None, priors=False, **sections):
    model = family(model) if isinstance(model, str) else model
    return pmle.build_model({"model": model, "data": data or {}, **sections}, table, priors=priors)


def find_map(model):
    """From a jittered start, since the model's own is already the estimate."""
    model = model.copy()
    jittered = make_initial_point_fn(
        model=model, jitter_rvs=set(model.free_RVs), return_transformed=False
    )
    for name, value in jittered(1).items():
        model.set_initval(model[name], value)
    return pm.find_MAP(model=model, progressbar=False, tol=1e-11)


def assert_starts_at_the_estimate(model, table, data):
    result, pymcs = fit(model, table, data=data), built(model, table, data)
    start = pymcs.compile_logp(jacobian=False)(pymcs.initial_point())
    assert start == approx(result.log_likelihood, abs=1e-3)
    return result, pymcs


def assert_find_map_agrees(model, table, data, slack=0.02):
    result, pymcs = assert_starts_at_the_estimate(model, table, data)
    if result.status == "converged":
        found = find_map(pymcs)
        for label, own in result.parameters.items():
            if own["se"]:
                nearest = np.abs(found[label.partition("[")[0]] - own["estimate"]).min()
                assert nearest < slack * own["se"], label


@every_kind
def test_find_map_on_each_kind(kind):
    if kind in ("censored", "intervals"):  # a censored mixture has all their parts
        assert_starts_at_the_estimate(*KINDS[kind])
        return
    has_kink = kind in ("kink", "median regression")
    assert_find_map_agrees(*KINDS[kind], slack=0.2 if has_kink else 0.02)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_familys_model_has_the_fits_log_likelihood(name, rng):
    assert_starts_at_the_estimate(declared(name), drawn(name, rng, 301), {})


@pytest.mark.parametrize("name", ["weibull", "beta", "binomial", "zero_inflated_poisson", "wald"])
def test_find_map_on_each_kind_of_support(name, rng):
    slack = 0.5 if FAMILIES[name].kink else 0.02
    assert_find_map_agrees(declared(name), drawn(name, rng, 301), {}, slack)


@pytest.mark.parametrize("floatx", ["float64", "float32"])
@pytest.mark.parametrize(("shift", "unit"), [(1e9, 1), (0, 1e-9), (0, 1e12)])
def test_find_map_in_any_units_and_precision(shift, unit, floatx):
    table = {"y": shift + unit * (X + Z), "x": 1e6 * X}
    with pytensor.config.change_flags(floatX=floatx):
        assert_find_map_agrees(family("normal", mu={"formula": "x"}), table, {})


def test_find_map_on_unlike_supports_and_on_levels(rng):
    y = np.r_[rng.normal(0, 1, 80), rng.gamma(30, 0.3, 60)]
    assert_find_map_agrees(mixture("normal", "gamma"), y, {})
    assert_find_map_agrees("categorical", {"y": rng.choice(list("abc"), 60)}, {})


def test_variables_data_and_dimensions_are_named():
    model = built(*KINDS["rates"])
    assert [variable.name for variable in model.free_RVs] == ["mu"]
    assert {variable.name for variable in model.data_vars} == {"y_data", "mu_design", "mu_offset"}
    assert model.coords["mu_element"] == ("Intercept", "x", "arm[T.b]")
    assert model.named_vars_to_dims["mu_predictor"] == ("observation",)
    assert (model["mu_design"].get_value()[:, 1] == X).all()
    dims = built(*KINDS["full"]).named_vars_to_dims
    assert dims["cov"] == ("component", "column", "other_column")
    assert dims["y"] == ("observation", "column")


@pytest.mark.parametrize("kind", ["weighted counts", "full", "truncated"])
def test_pymcs_own_tools_work_on_the_model(kind):
    model = built(*KINDS[kind], priors=True)
    found = find_map(model)
    draws = {variable.name: found[variable.name][None, None] for variable in model.free_RVs}
    point = az.from_dict({"posterior": draws})
    assert "y" in pm.compute_log_likelihood(point, model=model, progressbar=False).log_likelihood
    predicted = pm.sample_posterior_predictive(point, model=model, progressbar=False)
    assert predicted.posterior_predictive["y"].shape[2:] == model["y_data"].get_value().shape
    assert model.copy().point_logps() == model.point_logps()
    moved = pm.do(model, {"mu": point.posterior["mu"].to_numpy()[0, 0] + 1})
    assert moved.point_logps()["y"] < model.point_logps()["y"] - 5


def test_new_data_give_their_own_estimate():
    model = built("normal", Z)
    pm.set_data({"y_data": X[:50]}, model=model, coords={"observation": range(50)})
    found = find_map(model)
    assert [found["mu"], found["sigma"]] == approx([X[:50].mean(), X[:50].std()], abs=1e-4)


def test_a_term_added_by_hand_is_estimated_as_in_a_formula():
    _, table, _ = KINDS["rates"]
    rates = family("poisson", mu={"formula": "arm", "offset": "log(t)"})
    model = built(rates, table, {"observed": "y"})
    with model:
        slope = pm.Flat("slope")
    found = find_map(pm.do(model, {"mu_offset": model["mu_offset"] + slope * X}))
    assert found["slope"] == approx(fit(*KINDS["rates"][:2]).estimates["mu[x]"], abs=1e-4)


def test_fractional_weights_count():
    table = {"y": Z, "n": np.abs(X) + 0.1}
    found = find_map(built("normal", table, {"weights": "n"}))
    assert found["mu"] == approx(np.average(Z, weights=table["n"]), abs=1e-4)


@pytest.mark.parametrize(
    ("model", "table"),
    [
        ("normal", [3.0] * 5),
        (gaussians(2), {"y": [1.0, 1, 1, 2, 2, 2]}),
        (family("bernoulli", p={"formula": "x"}), {"y": [0, 0, 1, 1], "x": [1, 2, 3, 4]}),
        (family("normal", mu={"formula": "x + z"}), {"y": Z, "x": X, "z": 2 * X}),
    ],
)
def test_it_builds_where_no_maximum_exists(model, table):
    assert fit(model, table).status not in ("converged", "boundary")
    for priors in (False, True):
        pymcs = built(model, table, priors=priors)
        assert np.isfinite(pymcs.compile_dlogp()(pymcs.initial_point())).all()


@pytest.mark.parametrize("bounds", [[None, None], [0.5, None], [None, 2], [0.5, 2]])
def test_the_prior_is_flat_on_the_named_parameter(bounds):
    model = built(family("poisson", mu={"bounds": bounds}), [1, 0, 2, 1])
    both = model.compile_fn([model.logp(), *model.replace_rvs_by_values([model["mu"]])])
    logp, mu = np.array([both({"mu_standardised__": [z]}) for z in np.linspace(-25, 25, 300)]).T
    exact = stats.gamma(5, scale=1 / 4).expect(lb=bounds[0], ub=bounds[1], conditional=True)
    assert np.average(mu, weights=np.exp(logp)) == approx(exact, rel=1e-3)


@pytest.mark.parametrize("kind", ["full", "one column", "mixed lines"])
def test_each_transforms_jacobian_and_inverse(kind, rng):
    model = built(*KINDS[kind])
    for rv in model.free_RVs:
        transform, free = model.rvs_to_transforms[rv], model.rvs_to_values[rv]
        value = transform.backward(free)
        slopes = pytensor.gradient.jacobian(value.ravel(), free, vectorize=True)
        outputs = [slopes, transform.log_jac_det(free), transform.forward(value)]
        function, excesses = pytensor.function([free], outputs), []
        for point in rng.normal(0, 2, (2, *free.type.shape)):
            jacobian, log_determinant, again = function(point)
            assert again == approx(point)
            excesses.append(np.linalg.slogdet(jacobian.T @ jacobian)[1] / 2 - log_determinant)
        assert excesses[0] == approx(excesses[1], abs=1e-8)


def test_pymcs_sampler_agrees_with_pmles_and_its_loo_counts_weights():
    table = {"y": [0, 1, 2, 3, 4], "n": [20, 12, 5, 2, 1]}
    posterior = {"tune": 200, "priors": {"mu": {"family": "gamma", "alpha": 20, "beta": 10}}}
    ours = fit("poisson", table, data={"weights": "n"}, posterior=posterior).to_dict()["posterior"]
    model = built("poisson", table, {"weights": "n"}, priors=True, posterior=posterior)
    options = {"chains": 1, "random_seed": 1, "progressbar": False, "model": model}
    tree = pm.sample(1500, tune=200, nuts_sampler="pymc", **options)
    pm.compute_log_likelihood(tree, model=model, progressbar=False)
    mu, draws = ours["parameters"]["mu"], tree.posterior["mu"]
    assert [draws.mean(), draws.std()] == approx([mu["mean"], mu["sd"]], abs=0.15 * mu["sd"])
    assert az.loo(tree).elpd == approx(ours["loo"]["elpd"], abs=0.5)

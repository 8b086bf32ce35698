import pytest

import pmle
from pmle.config.formula import inspect


@pytest.mark.parametrize(
    ("formula", "pointer"),
    [
        ("x + (1|subject)", "data.cluster"),
        ("(1 + log(x) || `the site`) + x", "data.cluster"),
        ("x + offset(log(years))", "offset: log"),
        ("y ~ x", "data.observed"),
        ("`my y` ~ .", "data.observed"),
        (".", "Name each one"),
        (". - id", "Name each one"),
        ("Surv(time, status) ~ x", "data.event"),
        ("cbind(dead, alive) ~ x", "binomial"),
        ("x + cluster(id)", "data.cluster"),
        ("as.factor(g)", r"C\(x\)"),
        ("ns(x, 3)", r"cr\(x"),
        ("x | z", "psi"),
        ("x + I(x > 0 | z > 0)", "multiply comparisons"),
    ],
)
def test_a_habit_from_r_gets_a_pointer(formula, pointer):
    with pytest.raises(pmle.PmleError, match=f"model.parameters.mu.formula.*{pointer}"):
        pmle.fit({"model": {"family": "poisson", "parameters": {"mu": {"formula": formula}}}}, [1])


def test_names_and_levels_that_only_look_like_habits_are_kept():
    uses = inspect("~ `offset(a|b) ~ .` + I(g == 'x ~ .') + offset + x.1 + I(.5 * s + 1. * factor)")
    assert uses.columns == ("offset(a|b) ~ .", "g", "offset", "x.1", "s", "factor")

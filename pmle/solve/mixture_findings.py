"""What a mixture's search has to tell: of heaps, maxima set aside, rivals and small components."""

from pmle.errors import Finding, listed
from pmle.model import Model
from pmle.solve.local import Maxima
from pmle.solve.spurious import Flaw, Screen, few_rows, margin

_HEAP_ROWS, _HEAP_SHARE = 10, 0.04  # a heap worth naming has both
_LEAST_GAIN = 0.01  # in log-likelihood: the last digit that the message prints
_MOST_NAMED = 4


def heaped(screen: Screen) -> list[Finding]:
    total = screen.rows.weights.sum()
    least = max(_HEAP_ROWS, _HEAP_SHARE * total)
    named = [
        f"{screen.model.columns[column]} = {value:.12g} ({count / total:.0%} of the rows)"
        for column, value, count in screen.heaps
        if count >= least
    ]
    if not named:
        return []
    advice = "If the values were rounded, fit them as intervals."
    if len(screen.model.columns) > 1:
        advice = "If it marks a class, fit those rows apart."
    message = (
        f"Rows heap up on single values: {listed(named, _MOST_NAMED)}. A spike on such a value is "
        f"not counted as a component. {advice}"
    )
    return [Finding("heaped_values", message)]


def _why(flawed: Maxima, screen: Screen) -> str:
    """Of the first of these maxima."""
    k = int(flawed.flaws[0].argmax())
    size = flawed.sizes[0, k]
    if flawed.flaws[0, k] == Flaw.CHANCE and size >= screen.few[k] and screen.rows.has_gaps:
        return "a component is narrow by chance, in a direction that most of its rows leave empty"
    if flawed.flaws[0, k] == Flaw.CHANCE:
        return f"a narrow component rests on about {size:.0f} rows, as happens by chance"
    column, value, _ = screen.commonest(flawed.values[0], k)
    return f"a component is a spike on the rows with {screen.model.columns[column]} = {value:.12g}"


def set_aside(flawed: Maxima, screen: Screen, estimate: float) -> list[Finding]:
    """`estimate` is the reported maximum's log-likelihood on the same rows."""
    gains = flawed.log_likelihood[:1] - estimate
    if not (gains > _LEAST_GAIN).any():
        return []
    message = (
        f"A maximum that is {gains[0]:.2f} higher in log-likelihood was set aside, because "
        f"{_why(flawed, screen)}."
    )
    return [Finding("set_aside", message)]


def rare(model: Model, starts: int) -> Finding:
    advice = "Set model.search: thorough, or use fewer components."
    if model.is_thorough:
        advice = "Even search: thorough did not confirm it, so use fewer components."
    message = (
        f"The best maximum was reached by only one part of the search, in {starts:,} starts. "
        f"Another seed may find a higher one. {advice}"
    )
    return Finding("rare_maximum", message)


def rival(behind: float) -> Finding:
    message = (
        f"Another maximum lies only {behind:.2f} lower in log-likelihood. The intervals describe "
        "the best one alone, so treat the split into components with care."
    )
    return Finding("rival_maximum", message)


def small(model: Model, k: int, size: float, flaw: int) -> Finding:
    kept = f" It is narrow too, but gains over {margin(model):g} in log-likelihood." if flaw else ""
    why = f"is small: it rests on about {size:.1f} observations"
    if size >= few_rows(model)[k]:
        why = "rests on few rows in one direction, since its other rows have empty cells"
    message = (
        f"Component {k} {why}.{kept} Look at those rows, and treat its standard errors as rough."
    )
    return Finding("small_component", message)


def no_sound_maximum(flawed: Maxima, screen: Screen, starts: int) -> Finding:
    model = screen.model
    code, why = "collapsed", "a component collapses onto an outlier or a few equal rows"
    if screen.rows.has_gaps:
        why += ", or onto the few of its rows that have no empty cell"
    if len(flawed.values):
        code, why = "spurious_maxima", _why(flawed, screen)
    advice = "Use fewer components"
    if model.form and not model.form.is_tied:
        advice += ", or covariance: tied"
    scales = {c.family.scale for c in model.univariate if c.family.scale and c.family.location}
    bounded = sorted(scales | {"sigma"}.intersection(e.name for e in model.entries))
    if bounded and not model.is_partly_tied:
        advice += f", or give {listed(bounded)} a lower bound"
    message = f"In {starts:,} starts, no maximum was sound. At the highest, {why}. {advice}."
    return Finding(code, message)

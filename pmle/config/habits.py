"""What R's formulas may hold and pmle's may not, each with what to write instead."""

import re

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`""")


def _call(names: str) -> str:
    return rf"(?<![\w.])(?:{names})\s*\("


# The first that matches speaks. No formula that pmle accepts matches any.
_HABITS = (
    (
        _call("Surv"),
        "Surv() is not part of a formula. Name the times in data.observed and the status in "
        "data.event, and give only what follows the ~.",
    ),
    (
        _call("cbind"),
        "cbind() is not part of a formula. Use the family binomial, with the successes in "
        "data.observed and n: {column: TRIALS}, and give only what follows the ~.",
    ),
    (
        r"\S\s*~",
        "a formula gives the right-hand side only. Name the response in data.observed, and for "
        "y ~ x write x.",
    ),
    (
        r"(?:^|[+~])\s*\((?:[^()|]|\([^()]*\))*\|",
        "pmle has no random effects such as (1|subject). For errors that allow for repeated rows, "
        "set data.cluster: subject. For a fixed effect of each one, write C(subject).",
    ),
    (
        _call("offset"),
        "an offset is not a term. Give it as a key beside the formula, as in "
        "{formula: x, offset: log(years)}.",
    ),
    (
        r"(?<![\w.])\.(?![\w.])",
        "a formula has no . for all other columns. Name each one, as in age + sex.",
    ),
    (_call("cluster"), "clusters are not a term. Name their column in data.cluster."),
    (
        _call("strata"),
        "strata are not a term. Fit each on its own with data.group_by, or give the shape "
        "parameter a formula.",
    ),
    (_call(r"factor|as\.factor"), "for factor(x), write C(x)."),
    (_call("relevel"), "for a reference level, write C(x, Treatment('level'))."),
    (
        _call("ns|s|rcs"),
        "for a natural spline, write cr(x, df=4, constraints='center'). Splines have a fixed df, "
        "and no penalty.",
    ),
    (_call("ifelse"), "for ifelse(x > 1, 1, 0), write I(1 * (x > 1))."),
    (r"%in%", "for b %in% a, write a:b."),
    (
        r"(?<!:)::(?!:)",
        "a function has no package here. For splines::bs(x, df=4), write bs(x, df=4).",
    ),
    (r"\w\$\w", "for table$x, write x. Put a name that holds a $ in `backticks`."),
    (r"\braw\s*=\s*(?:TRUE|T)\b", "for TRUE, write True."),
    (
        r"[|&]",
        "a formula has no | or &. For `and`, multiply comparisons, as in I((x > 0) * (z > 0)). "
        "For another parameter, such as psi, give it a formula of its own.",
    ),
)


def refuse_r_habits(formula: str) -> None:
    unquoted = _QUOTED.sub("name", formula)
    for pattern, instead in _HABITS:
        if re.search(pattern, unquoted):
            raise ValueError(instead)

"""The verdicts that a fit can have."""

CONVERGED = "converged"
BOUNDARY = "boundary"
NO_MAXIMUM = "no_maximum"
NOT_IDENTIFIED = "not_identified"
NOT_CONVERGED = "not_converged"

SCREENED_OUT = "screened_out"  # of a candidate that cannot win, and so is not finished or judged

USABLE = (CONVERGED, BOUNDARY)
WORDS = {  # from best to worst
    CONVERGED: "Converged: interior maximum",
    BOUNDARY: "Boundary: the best fit lies at the edge of a range",
    NOT_IDENTIFIED: "Not identified: different values give the same fit",
    NO_MAXIMUM: "No maximum: the likelihood has no usable peak",
    NOT_CONVERGED: "Not converged: no maximum was shown",
}

"""The verdicts that a fit can have."""

CONVERGED = "converged"
BOUNDARY = "boundary"
NO_MAXIMUM = "no_maximum"
NOT_IDENTIFIED = "not_identified"
NOT_CONVERGED = "not_converged"

USABLE = (CONVERGED, BOUNDARY)
WORDS = {  # from best to worst
    CONVERGED: "Converged: interior maximum",
    BOUNDARY: "Boundary: the best fit lies at the edge of a range",
    NOT_IDENTIFIED: "Not identified: different values give the same fit",
    NO_MAXIMUM: "No maximum: the likelihood has no usable peak",
    NOT_CONVERGED: "Not converged: no maximum was shown",
}
SCREENED_OUT = "screened_out"  # a candidate that could not win, and so was not finished or judged

# A power study, for `pmle experiment`: how many patients does a trial of seizure counts need?
name: Power of a two-arm trial of seizure counts
data:
  observed: seizures
  simulate:
    n: 100
    covariates:
      arm: {levels: [placebo, drug]}  # equal arms; the first level is the reference
      years: {family: uniform, lower: 0.5, upper: 1.5}
    missing: 0.1  # a tenth of the counts are lost
    parameters:
      mu[Intercept]: 1.4  # log(4 seizures a year)
      mu[arm[T.drug]]: -0.36  # log(a rate ratio of 0.7)
      alpha: 2
model:
  family: negative_binomial
  parameters:
    mu: {formula: arm, offset: log(years)}
experiment:
  replicates: 200
  grid:  # the first key runs along the axis of the power curve
    data.simulate.n: [50, 100, 200, 400]
    data.simulate.parameters.mu[arm[T.drug]]: [0, -0.22, -0.36]

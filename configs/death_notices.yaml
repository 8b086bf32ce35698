# A mixture of two Poisson rates, for daily death notices of women over 80 in The Times.
# Data: Hasselblad (1969), as given in R's SQUAREM package.
name: Death notices, 1910-1912
data:
  path: data/death_notices.csv
  observed: deaths
  weights: count
model:
  family: mixture
  components:
    - {family: poisson}
    - {family: poisson}
uncertainty:
  intervals: profile  # the components overlap too much for Wald intervals

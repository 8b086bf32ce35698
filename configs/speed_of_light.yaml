# Speeds are in km/s above 299,000. Add --posterior to compare with the Bayesian answer.
# Data: Michelson (1879), from R's datasets::morley.
name: Michelson's speed of light
data:
  path: data/michelson.csv
model:
  family: normal
uncertainty:
  intervals: profile

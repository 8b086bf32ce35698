# With Laplace errors, maximum likelihood is median regression, and it is solved exactly.
# Data: Engel (1857) through Koenker and Bassett (1982), from R's quantreg::engel.
name: Food spending by income
data:
  path: data/engel.csv
  observed: foodexp
model:
  family: laplace
  parameters:
    mu: {formula: income}

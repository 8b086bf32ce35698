# A rate model: the offset makes each coefficient a log ratio of claims for each policy holder.
# Data: Baxter, Coutts and Ross (1980), from R's MASS::Insurance.
name: Car insurance claims
data:
  path: data/insurance.csv
  observed: claims
model:
  family: poisson
  parameters:
    mu:
      formula: C(district) + C(engine) + C(age)
      offset: log(holders)

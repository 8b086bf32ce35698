# Censored lifetimes. A formula on the Weibull's scale is an accelerated failure time model.
# Data: Loprinzi and others (1994), from R's survival::lung.
name: Survival with advanced lung cancer
data:
  path: data/lung.csv
  observed: time
  event: status  # 1 if the death was seen, 0 if the patient was still alive
model:
  family: weibull
  parameters:
    beta: {formula: age + female}
uncertainty:
  derived: {quantiles: [0.5], above: [365]}

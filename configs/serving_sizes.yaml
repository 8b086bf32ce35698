# A list of models is a ranking: each is fitted, and the lowest BIC is reported.
# Data: Delignette-Muller and Cornu (2008), from R's fitdistrplus::groundbeef.
name: Servings of ground beef
data:
  path: data/ground_beef.csv
model:
  - {family: gamma}
  - {family: weibull}
  - {family: log_normal}
  - {family: normal}
  - {family: beta}  # cannot give these values, and is listed with that reason

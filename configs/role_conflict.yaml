# Latent classes among 216 students, by whether they put a rule before a friend in four dilemmas.
# Data: Stouffer and Toby (1951), as analysed by Goodman (1974).
name: Role conflict
data:
  path: data/role_conflict.csv
  observed: [a, b, c, d]
  weights: n  # each row is a pattern of answers, with the number who gave it
model:
  family: latent_class
  components: [1, 2]
  # These columns are categorical. For others, give a family: columns: {visits: poisson}

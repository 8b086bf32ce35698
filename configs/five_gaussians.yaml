# The textbook case: five classes with known priors, each with a vector mean and one variance.
# The data are drawn from the values below, so the estimates can be held against them.
name: Five Gaussians with known class priors
seed: 1
data:
  observed: [x, y]
  simulate:
    n: 1000
    parameters:
      mu: [[-4, 0], [-2, 4], [0, -1], [2, 3], [4, -2]]
      sigma: [0.8, 1.0, 1.2, 0.7, 1.0]
model:
  family: gaussian_mixture
  components: 5
  covariance: spherical
  parameters:
    w: {fixed: [0.1, 0.15, 0.3, 0.2, 0.25]}  # each goes to the component that it fits best

"""Model -> `pm.Model`, and the fast routes to its log-likelihood. Only this imports PyMC."""

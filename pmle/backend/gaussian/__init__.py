"""The fast path for mixtures of normal components: a fused E-step, and an M-step."""

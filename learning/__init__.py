"""How a model learns: the step, the loops, memories, regularisers and metrics."""

"""The solvers of the support vector machines: problems in, solutions out."""

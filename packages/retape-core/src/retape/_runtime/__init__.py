"""Everything below tensors: dtypes, layouts, memory, plans, kernels and the two backends."""

"""One graph for many sizes: a size that keeps changing is padded to a bound, and masked."""

"""Graph mode: a trace below autograd, passes over it, and one plan that replays it."""

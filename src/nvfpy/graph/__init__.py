"""The fusion graph: a few primitives over whole arrays, their rewrites, and a NumPy evaluator."""

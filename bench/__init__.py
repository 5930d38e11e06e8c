"""Benchmarks. Figures are compared within one run, and every run checks that nothing was given twice."""

"""Gradient-boosted regression trees on binned inputs: `boosting` grows them, and `loops` has the compiled parts.

But for ties, they are the trees of scikit-learn's HistGradientBoostingRegressor, which takes twice as long and
eight bytes an input. LightGBM is little faster, and needs an OpenMP library that Macs and slim images lack.
"""

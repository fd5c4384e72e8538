"""From scores to what a strategy earns, with no torch.

A policy turns each date's scores into target weights, and `schedule` gives each date's portfolio its money. `simulator`
places the orders in a `market`, where `tradability` says which of them can fill.
"""

"""Seeded synthetic markets, for trying the product and for its tests."""

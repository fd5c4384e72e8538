"""The networks that read a stock's days. To add one, subclass `base.Network` in a module of its own."""

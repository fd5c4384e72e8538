"""The networks that read a stock's days.

To add one, subclass `base.Network`, and list it in `choice` and in the options' `NETWORKS`.
"""

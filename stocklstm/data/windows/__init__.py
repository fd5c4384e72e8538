"""Turn the table into samples: splits, scaling, the panel of scaled features, and the plan of an epoch.

Start reading at `samples`. In this folder, a period is usually a part of the split: training, validation or the test.
"""

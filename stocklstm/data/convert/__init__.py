"""Turn the user's files into the table. Start reading at `pipeline`.

`recognise` finds what the columns are for, with the vendors' `layouts`. `staging` reads and sorts the rows. `prices`
or `feature_files` gives them features and labels, `side_files` adds what other files know, and `writer` stores them.
"""

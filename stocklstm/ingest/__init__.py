"""Turn the user's files into the table. Start reading at `convert`.

`read` opens the files, and `recognise` finds their shape. `staging` reads and sorts the rows. `prices`, with the
vendors' `layouts`, or `feature_files` gives them features and labels. `side_files` adds what other files know, and
`writer` stores the result, which `table` opens.
"""

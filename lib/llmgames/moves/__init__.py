"""The moves table, which every statistic reads, and how anyone's file becomes one.

`table` has its columns, and `codes` groups its rows. `importing` is `lg.read_moves`: `files` reads a file as text,
`columns` finds the columns of play in it, and `matches` works out who played whom.
"""

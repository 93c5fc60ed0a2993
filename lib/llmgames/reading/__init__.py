"""From anyone's record of play to a moves table.

`files` reads a file as a table of text. `columns` finds the columns of play in it, and reads their cells. `matches`
works out who played whom, and when. `moves` takes those steps in turn, and scores the result. `extracts` writes out
the part of a file that was read.
"""

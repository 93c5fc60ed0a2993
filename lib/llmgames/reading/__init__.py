"""From anyone's record of play to a moves table: file, columns, cells and moves, seating."""

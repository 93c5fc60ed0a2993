"""From an experiment to its moves table, through the store."""

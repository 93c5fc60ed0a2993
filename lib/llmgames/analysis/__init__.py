"""From a moves table to statistics, verdicts and figures. Nothing here can reach a model."""

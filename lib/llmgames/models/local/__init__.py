"""`local:` models: fetching, converting, serving and tuning them on this computer."""

"""What `llmgames run` does: it runs notebooks, and makes a report of them."""

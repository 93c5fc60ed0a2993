"""What notebooks show, and the pages made from them."""

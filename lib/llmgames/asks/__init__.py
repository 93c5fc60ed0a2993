"""What a seat is asked in a match, which answers are legal, and how a reply is read."""

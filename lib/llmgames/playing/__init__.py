"""Running play: paying for the replies that the store lacks."""

"""`lg.Study`: what a notebook reads, shows and saves. All of it runs in the notebook's kernel."""

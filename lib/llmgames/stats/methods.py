"""The method behind each statistic, as a sentence for a paper's methods."""

METHODS = {"shares": "Shares have Korn and Graubard's (1998) interval, clustered by match."}

"""A count, a mean or a histogram with noise, which a privacy budget pays for."""

"""What the two ends say to each other: messages, type codes, errors and limits. Nothing here imports torch."""

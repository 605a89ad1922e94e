"""What runs at a site: local training, evaluation, and their differentially private forms."""

"""The owner's end: the server, its state folder and its processes. The node process never imports torch."""

"""Where one user's work runs: the object store, the router, and the process around them. No network code lives here."""

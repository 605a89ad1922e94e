"""How the sites' updates become the next model. `base.Strategy` shows how to write one."""

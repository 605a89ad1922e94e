"""The owner's console: a page that the node serves, and the endpoint that it talks to. Neither involves a worker."""

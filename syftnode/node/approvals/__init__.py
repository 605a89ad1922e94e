"""The life of a job: filing, deciding, running and releasing."""

"""Private data: what is done to it is recorded, shown to its owner, and run only by a job process."""

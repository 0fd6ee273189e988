"""The loop that runs the jobs' trials on the workers, and what a job knows meanwhile."""

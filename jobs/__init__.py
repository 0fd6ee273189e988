"""What runs on a worker: plain functions that know nothing of Ray or the driver."""

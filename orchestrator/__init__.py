"""What to run: the experiment file, the plan, the scheduler, the store and the results."""

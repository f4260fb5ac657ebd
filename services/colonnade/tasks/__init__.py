"""One package a task. `colonnade.jobs.task` says what each gives, and the registry finds them."""

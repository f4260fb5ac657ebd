"""Running a job's work on an organisation's Ray cluster."""

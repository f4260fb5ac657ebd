"""The participant node: dials out and joins the jobs that its policy allows."""

"""What happens to an attempt: a wrapper notices it, `policy` decides, and the log and the console tell."""

"""What runs inside the job: the clock, the buffer, the marks and the flusher."""

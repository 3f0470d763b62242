"""When asynchronous work really ends, learnt without making the job wait."""

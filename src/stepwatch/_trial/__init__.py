"""Trials: shortened runs of a job that can't change the user's files.

`launch` starts one, and `protection` chooses how the kernel guards the files. Inside the job,
`setup` seeds the generators and turns trackers off, and `abrupt_end` ends it.
"""

"""Trials: shortened runs of a job that can't change the user's files.

`protection` has the kernel guard the files, and `launch` runs a protected job in the background.
Inside that job, `setup` seeds the generators and turns trackers off, and `abrupt_end` ends it.
"""

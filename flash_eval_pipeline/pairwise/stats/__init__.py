"""The statistics of experiments. They do no I/O, and every interval is a 95% one."""

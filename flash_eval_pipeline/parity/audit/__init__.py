"""For an auditor: recomputing a run, following one sample, and comparing two run dates."""

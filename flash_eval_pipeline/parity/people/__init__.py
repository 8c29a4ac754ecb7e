"""What people add to a result: blind labels, corrected tags and approvals. It is kept in `reviews/`."""

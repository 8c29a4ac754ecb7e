"""What reports share: templates, escaping, number formats and charts."""

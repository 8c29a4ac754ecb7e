"""Who is right where a challenger and the baseline disagree: rulings by a truth column, by people or by a judge."""

"""From feedback to fine-tuned challengers."""

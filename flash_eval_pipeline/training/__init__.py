"""Fine-tuned challengers: feedback becomes training data, then SFT and DPO adapters, then a comparison."""

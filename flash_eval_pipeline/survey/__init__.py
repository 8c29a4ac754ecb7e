"""Where the money in a log goes, and the contract that would test a cheaper model. No model is called."""

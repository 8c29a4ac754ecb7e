"""Live traffic: the gateway that applications call, its routing and its log."""

"""Reading answers and scoring them against the baseline's. Nothing here touches a disk or a network."""

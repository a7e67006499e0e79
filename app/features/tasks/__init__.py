"""Each tenant's queue of leased tasks, with a signed receipt for every completion."""

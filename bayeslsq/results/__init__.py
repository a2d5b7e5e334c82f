"""What fits return: estimates, trees of draws, predictions and leave-one-out scores."""

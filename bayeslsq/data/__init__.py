"""From the user's arguments to rows of numbers, and from rows to one small factor."""

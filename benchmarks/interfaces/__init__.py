"""Every feature through every interface, against the usual alternative."""

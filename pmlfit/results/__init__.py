"""`Fit`, with its intervals and its reports."""

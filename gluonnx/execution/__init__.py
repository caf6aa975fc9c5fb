"""Internal: from a call to an executable, and back along the tape."""

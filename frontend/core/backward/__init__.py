"""Walking the tape."""

"""What `elt new` does: look at a source, then write the files for it."""

"""Reports as people read them. A view takes the plain data of a report."""

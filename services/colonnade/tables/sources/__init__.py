"""A reader for each kind of file, folder or database. `opening` chooses among them."""

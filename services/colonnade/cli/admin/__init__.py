"""The commands with which an organisation sets up and looks after its node."""

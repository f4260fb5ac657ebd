"""Protocols and algorithms. Nothing here opens a socket or a file: parties talk over a Link."""

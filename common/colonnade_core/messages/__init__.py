"""Generated messages of the published protocols; `make protos` rewrites them."""

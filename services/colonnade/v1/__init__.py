"""Generated gRPC stubs; `make protos` rewrites them."""

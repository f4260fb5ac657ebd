"""A job's messages over gRPC, with mutual TLS."""

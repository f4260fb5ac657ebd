"""Random streams, ciphers and signatures."""

"""The `shares` engine: arithmetic on values that no single party can read."""

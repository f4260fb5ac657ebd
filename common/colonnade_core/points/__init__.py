"""The joined table as secret points. It hides from the algorithms how they are masked and kept."""

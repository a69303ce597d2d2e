"""Model families, and the back ends that do their arithmetic."""

"""Parameters that are spread over ranks."""

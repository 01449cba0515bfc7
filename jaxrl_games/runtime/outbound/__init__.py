"""What may leave this machine. Whatever is uploaded, logged to a service or sent to a host is decided here."""

"""From an alarm to another try."""

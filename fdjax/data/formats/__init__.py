"""The readers of dataset formats, and of the tables and videos in them."""

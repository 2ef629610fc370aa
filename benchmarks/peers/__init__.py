"""What benchmarks/speed.py compares fdjax with, and the rows that it measures."""

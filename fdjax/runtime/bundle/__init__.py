"""What `fdjax export` wrote."""

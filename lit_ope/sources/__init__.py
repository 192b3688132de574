"""Files into `Episodes`: a reader for each format."""

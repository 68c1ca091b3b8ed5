"""Code generators: kernel IR in, code out."""

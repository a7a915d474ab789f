"""What `edgeshm demo` does. It drives every stage, so it belongs to the command line."""

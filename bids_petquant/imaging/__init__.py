"""Image processing: arrays and affines in, arrays out."""

"""Internal: images as numpy arrays, which `mx.recordio`, `mx.io` and `mx.image` all work on."""

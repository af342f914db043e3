"""Turns a trained model into files that servers load: merged weights, GGUF and model.tar.gz."""

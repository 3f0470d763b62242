"""TensorFlow without Keras's `fit`."""

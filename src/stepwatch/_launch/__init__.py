"""Gets stepwatch into a script that doesn't import it."""

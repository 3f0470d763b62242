"""The run file: its format, its writer and its reader. See docs/file-format.md."""

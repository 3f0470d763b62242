"""What a change would gain. See docs/whatif.md."""

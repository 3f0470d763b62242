"""What a change would gain. See docs/tune.md."""

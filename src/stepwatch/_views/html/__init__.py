"""Pages. Python reduces a run to plain data, and `charts.js` draws it."""

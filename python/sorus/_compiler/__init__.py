"""The Python half of `sorus.compile`. Only `function` loads with the package; the rest loads with the first trace."""

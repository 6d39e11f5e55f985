"""Everything that the commands do, as functions: `fit`, `check`, `export`, `plot` and `convert`, and a run's folder."""

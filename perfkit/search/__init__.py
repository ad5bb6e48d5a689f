"""Finding a regression with the engine: the commit, the trend and the function."""

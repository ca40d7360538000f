"""Three extension modules, made in three ways."""

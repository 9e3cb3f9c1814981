"""mmcv-lite: the package without its extension."""

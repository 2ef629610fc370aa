"""The presets, shipped in the wheel as the package `fdjax_configs`."""

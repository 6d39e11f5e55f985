"""Settings, how they are merged and migrated, presets, and the catalogue of algorithms."""

"""Opens files through compression and archives, and detects their formats."""

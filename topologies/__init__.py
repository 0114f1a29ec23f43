"""Teams, one per topology and framework, and their runner commands."""

"""Tables and statistics across scans."""

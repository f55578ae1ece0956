"""From a scan and the settings to a plan: what will run, or why nothing can."""

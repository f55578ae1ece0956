"""The commands: arguments to settings, exit codes and progress."""

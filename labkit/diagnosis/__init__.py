"""From a Trace to a Report. Nothing here touches a process or a file."""

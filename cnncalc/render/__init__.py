"""Documents, plots and pages, and the formats that they are written in. Nothing here knows a command."""

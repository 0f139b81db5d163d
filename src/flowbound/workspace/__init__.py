"""Reading, checking and publishing a workspace folder."""

"""Times halquant beside a copy and its peers."""

"""What is made from finished runs: exported policies, videos and reports."""

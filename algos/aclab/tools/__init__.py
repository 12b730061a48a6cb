"""What the `aclab` command does with runs: sweep, report, evaluate, record and export."""

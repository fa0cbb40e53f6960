"""The definitions that everything shares: element types, problems, devices, workloads and the results table."""

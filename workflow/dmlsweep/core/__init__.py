"""What every other package builds on: data, estimates, linear algebra, threads and files."""

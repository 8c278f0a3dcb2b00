"""The stages of a run, each a function from tables to tables for one run date, and the runner that chains them."""

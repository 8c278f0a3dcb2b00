"""The baselines of the HVACF paper's Table 3. docs/study.md says which definitions have been verified."""

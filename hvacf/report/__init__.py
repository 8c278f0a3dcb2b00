"""The run summary as text, and the run report as one HTML file that works offline."""

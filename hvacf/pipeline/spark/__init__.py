"""The Spark session, warehouse tables as DataFrames, and the launcher of training workers."""

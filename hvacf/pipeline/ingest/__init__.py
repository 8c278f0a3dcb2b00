"""The ingest stage: parsing, validation and storage of events, items, users and stock."""

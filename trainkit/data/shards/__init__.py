"""`data=shards`: tar and Parquet files, on disk or behind a URL, as indexed splits."""

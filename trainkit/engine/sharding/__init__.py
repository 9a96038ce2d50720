"""`trainer.parallel=fsdp`. Only a run that shards its model imports this package."""

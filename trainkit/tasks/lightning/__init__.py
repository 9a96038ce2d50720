"""What `task=module` needs to train a LightningModule. Lightning itself is never imported."""

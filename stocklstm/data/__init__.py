"""From the table to a batch: `cache`, then `windows`, then `batches`. `module` joins them for Lightning."""
